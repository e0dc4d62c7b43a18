"""One accepted request, carrying its events to its connection step by step."""

from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

from chaos.mock import messages
from chaos.mock.connection import ClientConnection
from chaos.mock.engine import Engine
from chaos.mock.events import CUT, DONE, STEP, Events, Json, editable, encode, frame
from chaos.mock.generation import Generation
from chaos.mock.refusal import RefusalError

_TINY_WRITE_SIZES = cycle((1, 2, 17, 3, 1, 29, 5, 1, 11, 7, 43))


class Storing(NamedTuple):
    """How the job's Response is kept. Defects change it."""

    fetched: Callable[[Json], Json] = dict
    events_skipped: int = 0
    keeps_history: bool = True
    obeys_cancel: bool = True


class Job:
    storing = Storing()
    is_background = False

    def __init__(
        self, engine: Engine, connection: ClientConnection, generation: Generation, events: Events
    ) -> None:
        self.engine = engine
        self.generation = generation
        self.sequences = len(generation.choices)
        self.rank = engine.ranks[0]
        self.aborts_on_disconnect = True
        self._connection: ClientConnection | None = connection
        self._events = events
        self._quirks = engine.options.quirk
        self._counted_tokens = 0
        self._rewritten = False

    def rewrite(self, change: Callable[[Events], Events]) -> None:
        if not self._rewritten:
            self._events, self._rewritten = editable(self._events), True
        self._events = change(self._events)

    def go_to_background(self) -> None:
        self.is_background, self.aborts_on_disconnect = True, False
        if not self.generation.stream:
            self._connection = None

    def start(self) -> None:
        if self._connection and self.generation.stream:
            self._connection.begin_stream(chunked="close-delimited" not in self._quirks)
        self.engine.submit(self)
        self.step()  # Events wait for a step before their first token.

    def step(self) -> None:
        """Send events up to the next step. A client that is not reading holds its job up."""
        if self._connection and self._connection.blocked:
            return
        ready, ending = [], None
        for event in self._events:
            if isinstance(event, dict):
                ready.append(frame(event) if self.generation.stream else encode(event))
            elif isinstance(event, bytes):
                ready.append(event)
            else:
                ending = event
                break
        self.rank.generation_tokens += max(0, self.generation.generated - self._counted_tokens)
        self._counted_tokens = self.generation.generated
        if ready and self.generation.stream:
            self._write(ready)
        if ending is CUT:
            self.cut()
        elif ending is not STEP:
            self.engine.totals.finished.update(c.finish_reason for c in self.generation.choices)
            self._end(200, b"".join(ready))

    def abort(self) -> None:
        """It ends at once, though nothing is being scheduled."""
        for choice in self.generation.choices:
            choice.is_aborted = True
        # The token that carries the finish reason is none of the engine's work.
        self._counted_tokens += len(self.generation.unfinished)
        self.step()

    def fail(self, error: RefusalError) -> None:
        if not self.generation.stream:
            self._end(error.status, encode(error.body()))
        elif self.generation.api == "responses":
            self.cut()  # vLLM has no error event for this API.
        elif self.generation.api == "messages":
            self._write([frame(messages.error_body(error))])
            self._end(200, b"")
        else:
            self._write([frame(error.body()), DONE])
            self._end(200, b"")

    def disconnected(self) -> None:
        self._connection = None
        self.engine.aborted_prompts.append(self.generation.prompts[0].text)
        self.engine.aborted_salts.append(self.generation.body.cache_salt)
        self.engine.aborted_ids.append(self.generation.id)
        if self.aborts_on_disconnect:
            self.engine.remove(self)

    def cut(self) -> None:
        self.engine.remove(self)
        if self._connection:
            self._connection.cut()

    def _end(self, status: int, body: bytes) -> None:
        self.engine.remove(self)
        if self._connection and self.generation.stream:
            self._connection.end_stream()
        elif self._connection:
            self._connection.reply(status, body)

    def _write(self, frames: list[bytes]) -> None:
        if self._connection:
            for data in self._with_quirks(frames) if self._quirks else [b"".join(frames)]:
                self._connection.write(data)

    def _with_quirks(self, frames: list[bytes]) -> list[bytes]:
        comment = b": keep-alive\n\n" if "comments" in self._quirks else b""
        data = b"".join(comment + one if one.endswith(b"\n\n") else one for one in frames)
        if "crlf" in self._quirks:
            data = data.replace(b"\n", b"\r\n")
        if "tiny-writes" not in self._quirks:
            return [data]
        pieces, start = [], 0
        while start < len(data):
            pieces.append(data[start : (start := start + next(_TINY_WRITE_SIZES))])
        return pieces
