"""A path that breaks between the tester and a healthy server."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest

from chaos.target.address import free_port
from tests.harness import mock_command, soaking
from tests.run.servers import IMPATIENT, QUICK, deaths


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def tunnel(port):
    """Yields its URL, and an event. While that is set, it hangs up on everyone."""
    broken = threading.Event()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=_copy, args=(server, self.request), daemon=True).start()
                while (data := self.request.recv(65536)) and not broken.is_set():
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}", broken
        finally:
            listener.shutdown()


@pytest.mark.slow
def test_a_broken_tunnel_is_no_death_and_causes_no_restart(tmp_path):
    port = free_port()
    arguments = (*QUICK, *IMPATIENT, "--first-token-timeout", "1m", "--duration", "1h")
    with (
        tunnel(port) as (url, broken),
        soaking(tmp_path, *arguments, "--url", url, "--", *mock_command("--port", port)) as run,
    ):
        run.wait_for("Load on")
        broken.set()
        run.wait_for("The server is down")
        broken.clear()
        run.wait_for("The server is back")
        run.process.terminate()
        run.finish()
    assert (run.signatures(), deaths(run), run.totals["failed"]) == ({"unreachable"}, (0, 0), 0)
    assert (run.folder / "server.log").read_text().count("Mock vLLM listening") == 1
