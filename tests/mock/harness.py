"""Mock servers for tests, in a thread or as a process, and a plain client for them."""

import asyncio
import http.client
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import psutil
from prometheus_client.parser import text_string_to_metric_families

from chaos.mock.connection import ClientConnection
from chaos.mock.defects import Planted, Trigger
from chaos.mock.engine import Engine
from chaos.mock.options import MockOptions
from chaos.mock.routes import Routes
from chaos.protocol import Traits, open_reader

PATIENCE = 20
CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
JSON = {"Content-Type": "application/json"}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
LONG = {"prompt": "Go on", "max_tokens": 8000, "ignore_eos": True, "stream": True}
PLACE = {
    "type": "object",
    "properties": {
        "city": {"enum": ["Oslo", "Lima"]},
        "when": {"type": "object", "properties": {"days": {"type": "integer", "minimum": 1}}},
    },
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "parameters": PLACE, "strict": True}
TOOLS = {"tools": [{"type": "function", "function": WEATHER}]}


def chat(text="Say something.", **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@dataclass
class Client:
    port: int
    host: str = "127.0.0.1"

    def connect(self):
        return closing(http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE))

    def socket(self):
        return socket.create_connection((self.host, self.port), timeout=PATIENCE)

    @contextmanager
    def open(self, path, body=None, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with self.connect() as connection:
            connection.request("POST" if data else "GET", path, data, JSON | (headers or {}))
            with connection.getresponse() as response:
                yield response

    def send(self, path, body=None, headers=None):
        with self.open(path, body, headers) as response:
            return response.status, response.read()

    def read(self, path, body):
        """The project's own reader, after a whole reply."""
        status, data = self.send(path, body)
        assert status == 200, data
        reader = open_reader(path, body, Traits(well_formed_tool_calls=True))
        reader.feed(data, 0.0)
        reader.finish()
        return reader

    def answer(self, path, body):
        reader = self.read(path, body)
        assert (reader.violations, reader.error) == ([], None)
        return reader.answer()

    def text(self, path, body):
        return self.answer(path, body).choices[0].text

    def submit(self, body):
        """A socket with a completion request on it, and nothing read."""
        data, sock = json.dumps(body).encode(), self.socket()
        head = f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Type: application/json\r\n"
        sock.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        return sock

    def metric(self, name):
        families = text_string_to_metric_families(self.send("/metrics")[1].decode())
        return sum(s.value for f in families for s in f.samples if s.name == f"vllm:{name}")


@contextmanager
def in_thread(**settings):
    """Everything but the signals and exit status, which saves starting an interpreter."""
    options, loop = MockOptions(**{"token_interval": "0"} | settings), asyncio.new_event_loop()
    connections = []

    async def start():
        engine, planted = Engine(options, lambda _: None), Planted(options.defect)
        routes = Routes(engine, planted)
        planted.apply(Trigger.SETUP, engine)
        engine.start()

        def accept():
            connections.append(ClientConnection(routes.handle, access_log=False))
            return connections[-1]

        return engine, await loop.create_server(accept, "127.0.0.1", 0)

    async def stop():
        server.close()
        engine.stop()
        for connection in connections:
            connection._transport.abort()
        await asyncio.sleep(0)

    escaped = []
    loop.set_exception_handler(lambda _, context: escaped.append(context))
    engine, server = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield Client(server.sockets[0].getsockname()[1])
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(stop())
        loop.close()
    assert escaped == []


@dataclass
class Running:
    process: subprocess.Popen
    url: str
    client: Client

    def engine(self):
        [child] = psutil.Process(self.process.pid).children()
        until(lambda: "VLLM::EngineCore" in child.cmdline())
        return child

    def ending(self):
        log = self.process.stdout.read()
        return self.process.wait(PATIENCE), log


@contextmanager
def as_process(*arguments):
    command = [sys.executable, "-m", "chaos.mock", "--port", "0", "--token-interval", "1ms"]
    with subprocess.Popen(
        [*command, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        watchdog = threading.Timer(2 * PATIENCE, process.kill)
        watchdog.start()
        try:
            url = process.stdout.readline().strip().removeprefix("Mock vLLM listening on ")
            yield Running(process, url, Client(int(url.rpartition(":")[2])))
        finally:
            watchdog.cancel()
            process.kill()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
