"""Keep-alive, disconnects, queueing and backpressure."""

import socket
import struct

import pytest

from chaos.mock import connection
from tests.mock.harness import COMPLETIONS, JSON, LONG, in_thread, until


def everything(sock):
    with sock.makefile("rb") as stream:
        return stream.read()


def test_a_connection_is_reused_then_closed_when_idle(mock, monkeypatch):
    with mock.connect() as client:
        client.request("POST", COMPLETIONS, '{"prompt": "Hi", "stream": true}', JSON)
        assert client.getresponse().read().endswith(b"data: [DONE]\n\n")
        monkeypatch.setattr(connection, "IDLE_SECONDS", 0.01)
        client.sock.sendall(b"GET /health HTTP/1.1\r\n\r\nGET /version HTTP/1.1\r\n\r\n")
        assert everything(client.sock).count(b"200 OK") == 2


def test_what_is_not_http_or_too_large_is_refused(mock, monkeypatch):
    with mock.socket() as sock:
        sock.sendall(b"\x16\x03\x01 hello")
        assert everything(sock).startswith(b"HTTP/1.1 400")
    monkeypatch.setattr(connection, "MAX_REQUEST_BYTES", 100)
    with mock.socket() as sock:
        sock.sendall(b"GET /" + b"a" * 200)
        assert everything(sock).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("how", ["fin", "rst", "half-close"])
def test_a_disconnect_aborts_the_request(how, stream):
    with in_thread(token_interval="1h") as mock, mock.submit(LONG | {"stream": stream}) as sock:
        until(lambda: mock.metric("kv_cache_usage_perc") > 0)
        if stream:
            assert sock.recv(4096).startswith(b"HTTP/1.1 200")
        if how == "rst":
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if how == "half-close":
            sock.shutdown(socket.SHUT_WR)
        else:
            sock.close()
        until(lambda: mock.metric("num_requests_running") == 0)
        assert mock.metric("kv_cache_usage_perc") == mock.metric("request_success_total") == 0


def test_requests_queue_and_then_are_shed():
    with in_thread(token_interval="1h", max_num_seqs=1, max_queue=1) as mock:
        with mock.open(COMPLETIONS, LONG), mock.submit(LONG) as second:
            until(lambda: mock.metric("num_requests_waiting") == 1)
            status, body = mock.send(COMPLETIONS, LONG)
            assert (status, b"currently busy" in body) == (503, True)
            queued = second.dup()
        with queued:
            until(lambda: mock.metric("num_requests_waiting") == 0)
            assert mock.metric("num_requests_running") == 1


def test_a_client_that_does_not_read_holds_up_only_itself():
    with in_thread() as mock, mock.submit(LONG | {"n": 32, "logprobs": 20}) as sock:

        def only_the_probe_advances():
            before = mock.metric("generation_tokens_total")
            mock.text(COMPLETIONS, {"prompt": "Hi", "max_tokens": 5})
            return mock.metric("generation_tokens_total") == before + 5 > 5

        until(only_the_probe_advances)
        assert mock.metric("num_requests_running") == 32
        held_at = mock.metric("generation_tokens_total")
        until(lambda: sock.recv(2**20) and mock.metric("generation_tokens_total") > held_at)
