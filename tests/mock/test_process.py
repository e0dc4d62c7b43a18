"""The mock as a process: signals, exit statuses and listeners."""

import socket
import ssl

import httpx
import pytest
import trustme
import typer
from typer.testing import CliRunner

from chaos.cli.mock import mock as command
from chaos.util.errors import UsageError
from tests.mock.harness import CHAT, COMPLETIONS, LONG, as_process, chat, is_gone, until


def test_the_engine_is_stopped_continued_and_killed():
    with as_process() as server, server.client.open(COMPLETIONS, LONG) as stream:
        client, engine = server.client, server.engine()
        stream.read1()
        engine.suspend()
        until(lambda: engine.status() == "stopped")
        assert client.send("/health")[0] == 200
        frozen_at = client.metric("generation_tokens_total")
        with client.submit(LONG | {"stream": False}) as whole:
            until(lambda: client.metric("num_requests_running") == 2)
            assert client.metric("generation_tokens_total") == frozen_at
            engine.resume()
            until(lambda: client.metric("generation_tokens_total") > frozen_at)
            engine.kill()
            assert whole.recv(4096).startswith(b"HTTP/1.1 500")
        assert stream.read().endswith(b'"code":500}}\n\ndata: [DONE]\n\n')
        status, log = server.ending()
    assert status == 1
    assert "engine core exited unexpectedly" in log
    assert "EngineDeadError" in log


def test_tls_then_an_orderly_stop(tmp_path):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    with as_process("--ssl-certfile", str(pem), "--access-log") as server:
        version = httpx.get(f"{server.url}/version", verify=context, trust_env=False).json()
        assert version == {"version": "0.35.0"}
        engine = server.engine()
        server.process.terminate()
        status, log = server.ending()
    assert (status, is_gone(engine), "ERROR" in log) == (0, True, False)
    assert '"GET /version HTTP/1.1" 200 OK' in log


def test_connections_are_refused_during_the_startup_delay():
    with as_process("--startup-delay", "1h") as server, pytest.raises(ConnectionRefusedError):
        server.client.send("/health")


def test_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 loopback")
    with as_process("--host", "::1") as server:
        server.client.host = "::1"
        assert server.url.startswith("http://[::1]:")
        assert server.client.send("/health")[0] == 200


def test_a_silent_death_takes_the_engine_along():
    with as_process("--defect", "silent-death") as server:
        engine = server.engine()
        server.client.submit(LONG).close()
        status, log = server.ending()
        until(lambda: is_gone(engine))
    assert status == 1
    assert log.endswith("Application startup complete.\n")


def test_orphan_engine():
    with as_process("--defect", "orphan-engine") as server:
        engine = server.engine()
        try:
            server.client.text(CHAT, chat(max_tokens=1))
            server.process.kill()
            server.ending()
            until(lambda: engine.status() != "running")
            assert not is_gone(engine)
        finally:
            engine.kill()


def test_exit_zero():
    with as_process("--defect", "exit-zero", "--defect", "engine-death") as server:
        assert server.client.send(CHAT, chat())[0] == 500
        assert server.ending()[0] == 0


def test_die_on_start():
    with as_process("--defect", "die-on-start") as server:
        status, log = server.ending()
    assert (status, "OutOfMemoryError" in log, "startup complete" in log) == (1, True, False)


def test_the_command_lists_defects_and_names_a_port_in_use():
    app = typer.Typer()
    app.command()(command)
    assert "keepalive-stall" in CliRunner().invoke(app, ["--list-defects"]).output
    with socket.create_server(("127.0.0.1", 0)) as taken:
        error = CliRunner().invoke(app, ["--port", str(taken.getsockname()[1])]).exception
    assert isinstance(error, UsageError)
    assert "in use" in str(error)
