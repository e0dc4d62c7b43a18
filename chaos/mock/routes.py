"""From an HTTP request to a reply or a job."""

import re
import time
from functools import partial
from hmac import compare_digest

from chaos.mock import chat, completions, forced_logprobs, messages, metrics, pooling
from chaos.mock.bodies import Body, ChatBody, CompletionBody, ResponsesBody, decode
from chaos.mock.connection import ClientConnection, HttpRequest, RouteHandler
from chaos.mock.defects import Planted, Trigger
from chaos.mock.engine import Engine
from chaos.mock.events import DONE, Events, encode, frame
from chaos.mock.generation import Generation
from chaos.mock.job import Job
from chaos.mock.operator import OperatorRoutes
from chaos.mock.options import VLLM_VERSION
from chaos.mock.pooling import Accept
from chaos.mock.refusal import LateRefusalError, RefusalError, UnsupportedError, require
from chaos.mock.response_store import ResponseStore

_PATHS = {"metrics": "/metrics", "responses": "/v1/responses", "messages": "/v1/messages"}
_RESPONSE_ID = re.compile("(?<=^/v1/responses/)[^/]+")


class Routes:
    def __init__(self, engine: Engine, planted: Planted) -> None:
        self._engine = engine
        self._planted = planted
        self._options = options = engine.options
        self._root = f"/{options.root_path.strip('/')}".rstrip("/")
        generate = self._generate
        self._store = store = ResponseStore(options)
        self._table: dict[str, tuple[str, RouteHandler]] = {
            **OperatorRoutes(engine).table(),
            "/health": ("GET", self._health),
            "/version": ("GET", self._version),
            "/metrics": ("GET", self._metrics),
            "/v1/models": ("GET", self._models),
            "/v1/chat/completions": ("POST", partial(generate, ChatBody, chat.accept)),
            "/v1/completions": ("POST", partial(generate, CompletionBody, completions.accept)),
            "/v1/responses": ("POST", partial(generate, ResponsesBody, store.accept)),
            "/v1/responses/{id}": ("GET", store.fetch),
            "/v1/responses/{id}/cancel": ("POST", store.cancel),
            "/v1/messages": ("POST", partial(generate, messages.MessagesBody, messages.accept)),
            "/v1/messages/count_tokens": ("POST", self._count_tokens),
        }
        if options.runner == "pooling":
            self._table = {path: row for path, row in self._table.items() if row[0] == "GET"}
            for path, kind, accept in pooling.ROUTES:
                self._table[path] = ("POST", partial(generate, kind, accept))
        absent = tuple(_PATHS[feature] for feature in options.without if feature in _PATHS)
        self._table = {
            path: row for path, row in self._table.items() if not path.startswith(absent)
        }

    def handle(self, connection: ClientConnection, request: HttpRequest) -> None:
        path = request.path
        path = path.removeprefix(self._root) if path.startswith(self._root) else ""
        path = _RESPONSE_ID.sub("{id}", path)
        if path.startswith("/v1") and not self._authorized(request):
            connection.reply(401, b'{"error":"Unauthorized"}')
        elif path not in self._table:
            connection.reply(404, b'{"detail":"Not Found"}')
        elif request.method != self._table[path][0]:
            connection.reply(405, b'{"detail":"Method Not Allowed"}')
        else:
            try:
                self._table[path][1](connection, request)
            except LateRefusalError as refusal:
                connection.begin_stream(chunked="close-delimited" not in self._options.quirk)
                connection.write(frame(refusal.body()) + DONE)
                connection.end_stream()
            except RefusalError as refusal:
                connection.reply(refusal.status, encode(refusal.body()))

    def _authorized(self, request: HttpRequest) -> bool:
        if not self._options.api_key:
            return True
        scheme, _, token = request.headers.get(b"authorization", b"").partition(b" ")
        key = self._options.api_key.encode(errors="surrogateescape")
        return scheme.lower() == b"bearer" and compare_digest(token, key)

    def _health(self, connection: ClientConnection, _: HttpRequest) -> None:
        engine = self._engine
        connection.reply(engine.conduct.health_when_dead if engine.dead else 200, b"", "text/plain")

    def _version(self, connection: ClientConnection, _: HttpRequest) -> None:
        connection.reply(200, encode({"version": VLLM_VERSION}))

    def _metrics(self, connection: ClientConnection, _: HttpRequest) -> None:
        connection.reply(200, metrics.exposition(self._engine), metrics.CONTENT_TYPE)

    def _models(self, connection: ClientConnection, _: HttpRequest) -> None:
        card = {
            "id": self._options.model,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "vllm",
            "root": self._options.model,
            "parent": None,
            "max_model_len": self._options.max_model_len,
        }
        adapters = [
            card | {"id": name, "root": path, "parent": card["id"], "max_model_len": None}
            for name, path in self._engine.adapters.items()
        ]
        connection.reply(200, encode({"object": "list", "data": [card, *adapters]}))

    def _count_tokens(self, connection: ClientConnection, request: HttpRequest) -> None:
        body = decode(request.body, messages.MessagesBody)
        connection.reply(200, encode(messages.count(body, self._options)))

    def _generate(
        self, kind: type[Body], accept: Accept, connection: ClientConnection, request: HttpRequest
    ) -> None:
        try:
            generation, events = self._accept(kind, accept, request)
        except RefusalError as refusal:
            if refusal.status == 400 and not isinstance(refusal, UnsupportedError):
                self._planted.apply(Trigger.INVALID, self._engine)
            raise
        self._engine.check_admission(len(generation.choices))
        job = Job(self._engine, connection, generation, events)
        generation.adapter = self._engine.adapters.get(generation.body.model or "", "")
        # The base model answers as before while its adapters are unloaded.
        if generation.body.allowed_token_ids and (
            self._options.lora_modules or generation.pictures
        ):
            job.rewrite(partial(forced_logprobs.shifted, generation))
        job.rank = self._engine.rank_for(request.headers.get(b"x-data-parallel-rank"))
        self._planted.apply(Trigger.REQUEST, job)
        connection.on_disconnect = partial(self._disconnected, job)
        self._store.keep(job, connection)
        job.start()

    def _accept(
        self, kind: type[Body], accept: Accept, request: HttpRequest
    ) -> tuple[Generation, Events]:
        media_type = request.headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        require(media_type == b"application/json", "Only 'application/json' is allowed.")
        body = decode(request.body, kind)
        if body.model and body.model not in (self._options.model, *self._engine.adapters):
            raise RefusalError(f"The model `{body.model}` does not exist.", "model", status=404)
        request_id = request.headers.get(b"x-request-id", b"").decode("latin-1") or body.request_id
        try:
            return accept(body, request_id, self._options)
        except RecursionError:
            raise RefusalError("The request is nested too deeply.") from None

    def _disconnected(self, job: Job) -> None:
        self._planted.apply(Trigger.DISCONNECT, job)
        job.disconnected()
