"""The abort check behind a balancer."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from itertools import cycle
from urllib.parse import urlsplit

import pytest

from chaos.events import ServerSample
from chaos.monitors.balancer import are_of_several_servers
from tests.harness import soak
from tests.run.servers import QUICK, attachable


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (ServerSample(2, 0, generated_tokens=90, started=5.1), False),
        (ServerSample(2), False),
        (ServerSample(2, 0, generated_tokens=49, started=5), True),
        (ServerSample(2, 0, generated_tokens=90, started=7), True),
    ],
)
def test_one_server_keeps_its_start_and_its_counters_rise(later, expected):
    earlier = ServerSample(1, 0, generated_tokens=50, started=5)
    assert are_of_several_servers([earlier, later]) == expected


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def balancer(*urls):
    ports = cycle([urlsplit(url).port for url in urls])

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", next(ports))) as server:
                threading.Thread(target=_copy, args=(server, self.request), daemon=True).start()
                _copy(self.request, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("metrics", ["balanced", "of one replica"])
def test_the_abort_check_says_that_it_cannot_be_made(metrics, tmp_path):
    (tmp_path / "other").mkdir()
    with (
        attachable(tmp_path) as one,
        attachable(tmp_path / "other") as other,
        balancer(one.url, other.url) as url,
    ):
        direct = [] if metrics == "balanced" else ["--direct-url", one.url]
        run = soak(tmp_path, *QUICK, "--workloads", "chat", "--url", url, *direct)
    skipped = {skip["name"]: skip["reason"] for skip in run.verdict["skipped"]}
    assert "behind a balancer" in skipped["abort"], run.output
    assert not any(signature.startswith("abort:") for signature in run.signatures())
