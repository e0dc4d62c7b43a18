"""A scripted server on a real socket, and the plans and requests to send it."""

import json
import re
import socket
import threading
from contextlib import contextmanager

from chaos.scenario import Duration, Timeouts, WorkloadChoice
from chaos.state.symptoms import symptoms_of, worst_of
from chaos.wire import Endpoint, Plan, Profile, SocketPlan
from chaos.workloads import Request
from chaos.workloads.base import COMPLETIONS

PATIENCE = 20
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
DONE = b"data: [DONE]\n\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(finish_reason=None):
    choice = {"index": 0, "text": " a", "finish_reason": finish_reason}
    return b"data: %s\n\n" % json.dumps({"id": "c", "choices": [choice]}).encode()


TOKEN = chunk(event())
ENDING = chunk(event("stop") + DONE) + chunk(b"")
WHOLE = HEAD + TOKEN + ENDING


def plan_for(url, *, timeouts=None, endpoint=None, **fields):
    limits = {"stall": PATIENCE, "first_token": PATIENCE} | (timeouts or {})
    usual = {
        "endpoint": Endpoint(url, **(endpoint or {})),
        "profile": Profile("mock", features=frozenset({"chat", "completions", "logprobs"})),
        "seed": 1,
        "users": 1,
        "timeouts": Timeouts(**{name: Duration(limit) for name, limit in limits.items()}),
        "workloads": [WorkloadChoice("chat"), WorkloadChoice("completions")],
    }
    return Plan(**usual | fields)


def ask(act=None, phase=None, seconds=0.0, headers=None, **fields):
    body = {"prompt": "Hello", "max_tokens": 8, "stream": True, **fields}
    drop = SocketPlan("planted", act, (phase,), seconds=seconds) if act else None
    return Request(COMPLETIONS, body, headers or {}, drop=drop)


def symptoms(result):
    return [worst_of(symptoms_of(attempt)).name for attempt in result[0].attempts]


class Line:
    """One accepted connection."""

    def __init__(self, sock):
        self.socket, self.send = sock, sock.sendall
        self.data = b""

    def head(self):
        while b"\r\n\r\n" not in self.data:
            self._more()
        head, self.data = self.data.split(b"\r\n\r\n", 1)
        return head.decode()

    def request(self):
        head = self.head()
        length = int(re.search(r"content-length: (\d+)", head)[1])
        while len(self.data) < length:
            self._more()
        body, self.data = self.data[:length], self.data[length:]
        return head, json.loads(body)

    def answer(self, reply=WHOLE):
        request = self.request()
        self.send(reply)
        return request

    def ending(self):
        try:
            while self.socket.recv(65536):
                pass
        except ConnectionResetError:
            return "rst"
        return "fin"

    def _more(self):
        data = self.socket.recv(65536)
        assert data, "the client closed the connection"
        self.data += data


class Peer:
    def __init__(self, listener, tls):
        self._listener, self._tls, self.sockets = listener, tls, []
        host, self.port = listener.getsockname()[:2]
        host = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}"
        self.result = None

    def accept(self):
        sock = self._listener.accept()[0]
        sock.settimeout(PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            sock = self._tls.wrap_socket(sock, server_side=True)
        self.sockets.append(sock)
        return Line(sock)


@contextmanager
def serving(script, host="127.0.0.1", tls=None):
    """Runs `script(peer)` in a thread. What it returns is `peer.result` after the block."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    failures = []

    def run():
        try:
            peer.result = script(peer)
        except Exception as error:
            failures.append(error)

    with socket.create_server((host, 0), family=family) as listener:
        listener.settimeout(PATIENCE)
        peer, thread = Peer(listener, tls), threading.Thread(target=run)
        thread.start()
        try:
            yield peer
        finally:
            thread.join()
            for sock in peer.sockets:
                sock.close()
    if failures:
        raise failures[0]
