"""Everything that an option can name: a mock behind a TLS gateway, a probe, a Grafana, a vLLM."""

import http.client
import re
import shlex
import socket
import ssl
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import trustme

from tests.harness import CLI, ROOT, clean_env, started
from tests.metrics.fake_grafana import TOKEN, fake_grafana
from tests.probe.harness import toy_server
from tests.run.servers import attachable

KEY = "a-key-for-tests"
DEFECT, SIGNATURE = "positive-logprob", "logprobs:above-zero:chat"
TOOL_SERVER = "tool-server --port 0 --host 127.0.0.1"
# Answers as the Python of a vLLM would, notes how it was launched, and serves the mock.
VLLM_PYTHON = f"""#!/bin/sh
[ "$1" = -c ] && echo "vllm version: 0.35.0" && exit
[ "$1" = -m ] || exit 1  # It is no fork server, so the launch is a plain one.
{{ echo "$@"; env | grep ^CHAOS_; }} > launched
port=$(echo "$@" | sed -n 's/.*--port[ =]\\([0-9]*\\).*/\\1/p')
[ "$port" ] || exit 0
exec "{sys.executable}" -m chaos.mock --port "$port" --token-interval 2ms --defect {DEFECT}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Gateway(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.headers, body))
        upstream = http.client.HTTPConnection(self.server.upstream, timeout=60)
        with suppress(OSError, http.client.HTTPException):
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            reply = response.read()
            self.send_response(response.status)
            self.send_header("content-type", response.getheader("content-type", ""))
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)
        upstream.close()

    do_GET = do_POST  # noqa: N815

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


@dataclass
class Stage:
    values: dict
    env: dict
    # The headers and body of each request that passed the gateway.
    seen: list
    grafana: object

    def words(self, line):
        return [re.sub(r"<(\w+)>", lambda m: str(self.values[m[1]]), w) for w in shlex.split(line)]


@contextmanager
def stage_in(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    (folder / "key").write_text(KEY)
    (folder / "prompts.txt").write_text("Name a river.\n")
    (folder / "python").write_text(VLLM_PYTHON)
    (folder / "python").chmod(0o755)
    env = clean_env(MY_KEY=KEY, GRAFANA_TOKEN=TOKEN, VLLM_CHAOS_TOOL_TOKEN="a-token-for-tests")
    env |= {"VLLM_CHAOS_WORKER_TOKEN": "a-token-for-workers"}

    with ExitStack() as stack:
        tools = stack.enter_context(started([*CLI, *TOOL_SERVER.split()], folder, env))
        mock = stack.enter_context(
            attachable(folder, "--api-key", KEY, "--model", "served", "--defect", DEFECT)
        )
        gateway = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Gateway))
        gateway.upstream, gateway.seen = mock.url.removeprefix("http://"), []
        gateway.socket = context.wrap_socket(
            gateway.socket, server_side=True, do_handshake_on_connect=False
        )
        Thread(target=gateway.serve_forever, daemon=True).start()
        stack.callback(gateway.shutdown)
        grafana = stack.enter_context(fake_grafana())
        toy = stack.enter_context(toy_server())
        tools.wait_for("Start vLLM with")
        values = {
            "stage": folder,
            "gateway": f"https://127.0.0.1:{gateway.server_port}",
            "mock": mock.url,
            "log": mock.log,
            "pid": mock.process.pid,
            "probe": toy.probe.directory,
            "tools": re.search(r"http://([^/\s]+)", tools.output)[1],
            "grafana": grafana.url,
            "plugin": ROOT / "examples/plugin.py",
            "stored": ROOT / "tests/stored/format-1",
        }
        yield Stage(values, env, gateway.seen, grafana)
