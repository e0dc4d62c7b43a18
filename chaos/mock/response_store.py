"""Stored and background Responses: /v1/responses/{id}, its cancel, and previous_response_id."""

from collections import OrderedDict
from dataclasses import dataclass, field

from chaos.mock import responses
from chaos.mock.bodies import ResponsesBody
from chaos.mock.connection import ClientConnection, HttpRequest
from chaos.mock.events import Events, Json, encode, frame
from chaos.mock.generation import Generation
from chaos.mock.job import Job
from chaos.mock.options import MockOptions
from chaos.mock.refusal import RefusalError, require

# vLLM keeps them all. The mock forgets the oldest, so that it has no leak unless one is planted.
MAX_STORED = 1000


@dataclass
class _Stored:
    job: Job
    turns: list[tuple[str, str]]
    response: Json
    # Of a background stream.
    events: list[Json] = field(default_factory=list)

    @property
    def is_running(self) -> bool:
        return self.response["status"] in ("queued", "in_progress")

    def follow(self, events: Events) -> Events:
        body = self.job.generation.body
        for event in events:
            if isinstance(event, dict):
                self.response = event.get("response", self.response) if body.stream else event
                if body.stream and self.job.is_background:
                    self.events.append(event)
            yield event


class ResponseStore:
    def __init__(self, options: MockOptions) -> None:
        self._is_on = "responses-store" not in options.without
        self._stored: OrderedDict[str, _Stored] = OrderedDict()

    def accept(
        self, body: ResponsesBody, request_id: str | None, options: MockOptions
    ) -> tuple[Generation, Events]:
        if body.background:
            require(body.store, "background can only be used when `store` is true", "background")
            require(self._is_on, "This vLLM engine does not support `store=True`.", "background")
        return responses.accept(body, request_id, options, self._history(body))

    def keep(self, job: Job, connection: ClientConnection) -> None:
        """Before the job starts. One that runs in the background outlives its connection."""
        generation, body = job.generation, job.generation.body
        if not (isinstance(body, ResponsesBody) and body.store and self._is_on):
            return
        turns = self._history(body) + responses.turns_of(body)
        queued = {"id": generation.id, "object": "response", "status": "queued", "output": []}
        stored = self._stored[generation.id] = _Stored(job, turns, queued)
        if len(self._stored) > MAX_STORED:
            self._stored.popitem(last=False)
        job.rewrite(stored.follow)
        if body.background:
            job.go_to_background()
            if not body.stream:
                connection.reply(200, encode(queued))

    def fetch(self, connection: ClientConnection, request: HttpRequest) -> None:
        stored = self._find(request.path.split("/")[-1])
        if request.query.get("stream") != "true":
            connection.reply(200, encode(stored.job.storing.fetched(stored.response)))
            return
        after = request.query.get("starting_after", "-1")
        require(after == "-1" or (after.isascii() and after.isdecimal() and len(after) < 10), after)
        require(stored.events and not stored.is_running, "Only a finished stream is sent again.")
        connection.begin_stream(chunked=True)
        start = int(after) + 1 + stored.job.storing.events_skipped
        if events := stored.events[start:]:
            connection.write(b"".join(map(frame, events)))
        connection.end_stream()

    def cancel(self, connection: ClientConnection, request: HttpRequest) -> None:
        stored = self._find(request.path.split("/")[-2])
        job = stored.job
        require(job.is_background and stored.is_running, "Cannot cancel a synchronous response.")
        cancelled = stored.response | {"status": "cancelled"}
        if job.storing.obeys_cancel:
            stored.response = cancelled
            job.cut()
        connection.reply(200, encode(cancelled))

    def _history(self, body: ResponsesBody) -> list[tuple[str, str]]:
        if body.previous_response_id is None:
            return []
        stored = self._find(body.previous_response_id)
        messages = [item for item in stored.response["output"] if item["type"] == "message"]
        said = "".join(part["text"] for item in messages for part in item["content"])
        return [*stored.turns, ("assistant", said)] if stored.job.storing.keeps_history else []

    def _find(self, response_id: str) -> _Stored:
        if response_id not in self._stored:
            message = f"Response with id '{response_id}' not found."
            raise RefusalError(message, "response_id", status=404)
        return self._stored[response_id]
