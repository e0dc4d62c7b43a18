"""An endpoint is one class, and a plugin's is like the built-in ones."""

import json
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from random import Random

import anyio
import pytest

from chaos.protocol import APIS, Api, FeatureProbe, api_at, api_named
from chaos.scenario import Timeouts
from chaos.target.api import Reply, ServerApi
from chaos.target.discovery import find_capabilities
from chaos.util.errors import UsageError
from chaos.wire import Endpoint
from tests.harness import CLI, ROOT, soak, started
from tests.public.stage import Gateway
from tests.run.servers import attachable

EXAMPLE = ROOT / "examples/endpoint.py"


@pytest.fixture
def declare(monkeypatch):
    APIS.discover()
    monkeypatch.setattr(APIS, "_entries", dict(APIS._entries))
    yield lambda **members: type("Mine", (Api,), {"summary": "Mine."} | members)
    api_at.cache_clear()
    api_named.cache_clear()


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/v1/chat/completions", "chat"),
        ("/team/v1/completions/?api-version=1", "completions"),
        ("/v1/things/thing_1/cancel", "cancel"),
        ("/v1/responses/resp_1/cancel", "responses-cancel"),
        ("/v1/responses/resp_1", "other"),
        ("/xv1/completions", "other"),
    ],
)
def test_a_path_finds_its_endpoint(declare, path, name):
    api_at(path)
    declare(name="cancel", path="/v1/things/{id}/cancel")
    assert api_at(path).name == name


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"name": "mine"}, "needs a `path`"),
        ({"name": "mine", "path": "v1/mine"}, "needs a `path`"),
        ({"name": "mine", "path": "/v1/completions"}, "path of the endpoint 'completions'"),
        ({"name": "chat", "path": "/mine"}, "named 'chat'"),
        ({"name": "a:b", "path": "/mine"}, "can't be named 'a:b'"),
        ({"name": "mine", "path": "/mine", "prompt_fields": "text"}, "must be a tuple"),
    ],
)
def test_a_faulty_declaration_is_refused(declare, members, message):
    with pytest.raises(UsageError, match=message):
        declare(**members)


def test_only_the_endpoints_own_fields_are_its_budget():
    body = {"max_tokens": 8, "max_completion_tokens": "9"}
    budgets = [api_named(name).budget(body) for name in ("chat", "completions", "responses")]
    assert budgets == [9, 8, None]


class PoolingServer(ServerApi):
    def __init__(self):
        super().__init__(Endpoint("http://127.0.0.1"), 1, {})
        self.sent = []

    async def post(self, path, body, *_, **__):
        self.sent.append((path, body))
        return Reply(200, b"{}") if path == "/embed" else Reply(404, b'{"detail":"Not Found"}')


def test_a_server_that_generates_nothing_is_probed_and_watched_through_its_endpoint(declare):
    def probes(self):
        yield FeatureProbe("short", self.path, {"dimensions": 8}, needs=("embed",))
        yield from Api.probes(self)

    declare(name="embed", path="/embed", prompt_fields=("input",), liveness_rank=3, probes=probes)
    server = PoolingServer()
    found = anyio.run(find_capabilities, server, Timeouts(), 512, ["short"])
    assert found.features == {"embed", "short"}
    assert ("/embed", {"input": "Hi", "dimensions": 8}) in server.sent
    assert anyio.run(server.one_token, 1).ok
    server.sent.clear()
    assert anyio.run(server.one_token, 1).ok
    assert server.sent == [("/embed", {"input": "Hi"})]


class Tokenizer(Gateway):
    """Adds /tokenize to the mock. Its count is wrong for a prompt with "42" in it."""

    def do_POST(self):  # noqa: N802
        if self.path != "/tokenize":
            return super().do_POST()
        words = json.loads(self.rfile.read(int(self.headers["content-length"])))["prompt"].split()
        tokens = [Random(word).randrange(1000) for word in words]
        reply = json.dumps({"tokens": tokens, "count": len(tokens) + ("42" in words)}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        return self.wfile.write(reply)

    def log_message(self, *_):
        pass


@contextmanager
def with_tokenizer(mock):
    with ThreadingHTTPServer(("127.0.0.1", 0), Tokenizer) as server:
        server.upstream, server.seen = mock.url.removeprefix("http://"), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.slow
def test_a_plugins_endpoint_is_probed_checked_and_shrunk(tmp_path):
    with attachable(tmp_path) as mock, with_tokenizer(mock) as url:
        target = ["--url", url, "--plugin", EXAMPLE]
        brief = ["--faults", "none", "--users", "1", "--seed", "1", "--fail-fast"]
        run = soak(tmp_path, *target, "--workloads", "tokenize", *brief)
        assert (run.status, run.signatures("error")) == (1, {"tokens:miscounted:tokenize"})
        bundle = min(run.folder.glob("bundles/*.json"))
        with started([*CLI, "shrink", bundle, "--tries", "1", *target], tmp_path) as shrink:
            assert shrink.finish(240).status == 0, shrink.output
    (flight,) = json.loads((tmp_path / "repro/bundle.json").read_text())["flights"]
    body = json.loads(flight["body"])
    assert (body.keys(), body["prompt"].strip()) == ({"model", "prompt"}, "42")
