"""What all readers share: framing, limits, decoding and error events."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec.json import Decoder

from chaos.protocol import lenient
from chaos.protocol.errors import error_in, parse_error
from chaos.protocol.model import Answer, ServerError, Traits
from chaos.protocol.request import truth
from chaos.protocol.sse import Framer, OversizedEventError
from chaos.protocol.violations import Flags, quote

T = TypeVar("T")

# Roughly what Python spends on holding one short string, and one choice, call or item.
PIECE_BYTES = 64
RECORD_BYTES = 1024
_CR, _LF = b"\r\n"


class _Anything(msgspec.Struct, gc=False):
    error: Any = None
    object: Any = None


_ANYTHING = Decoder(_Anything | list[msgspec.Raw] | str | float | bool | None)


class Reader:
    """Reads one response body. By itself it checks only for valid events and JSON."""

    # With 30 attributes or more in its dictionary, Python is slower to reach each.
    __slots__ = (
        *("chunks", "choices_asked", "done", "error", "refused", "response_id", "token_times"),
        *("violations", "_body", "_bytes_left", "_closed", "_flags", "_framer", "_limits", "_now"),
        *("_is_between_events", "_room", "_streamed", "_too_short_to_be_deep", "_traits"),
    )

    def __init__(self, body: Mapping[str, Any], traits: Traits) -> None:
        self._flags = Flags()
        self.violations = self._flags.violations
        self.chunks = 0
        self.choices_asked = 1
        self.token_times: list[float] = []
        self.error: ServerError | None = None
        self.done = False
        self.refused = False
        self.response_id: str | None = None
        self._traits = traits
        self._limits = traits.limits
        self._streamed = truth(body.get("stream"))
        self._framer = Framer(self._limits.event_bytes)
        self._body = bytearray()
        self._bytes_left = self._limits.stream_bytes if self._streamed else self._limits.event_bytes
        self._room = self._limits.answer_bytes
        self._too_short_to_be_deep = 2 * self._limits.json_depth
        self._is_between_events = False
        self._closed = False
        self._now = 0.0

    @property
    def in_tool_call(self) -> bool:
        return False

    @property
    def awaits_first_token(self) -> bool:
        """Nothing that was asked for is under way, so the server may have it in a queue."""
        return not self.token_times

    @property
    def is_pending(self) -> bool:
        """The reply says that the work goes on in the background."""
        return False

    def documents(self) -> Iterator[Any]:
        """For `Api.check`, where the reader does not know the endpoint's rules itself."""
        return iter(())

    def answer(self) -> Answer:
        """What has arrived so far."""
        return Answer()

    def feed(self, data: bytes, now: float) -> None:
        """Take the next bytes of the body, which arrived at `now`."""
        self.feed_all([(data, now)])

    def feed_all(self, pieces: Iterable[tuple[bytes, float]]) -> None:
        """The same for several pieces in a row."""
        read, longest = self._read, self._limits.event_bytes
        for data, self._now in pieces:
            if self._closed:
                return
            size, event = len(data), data[6:-2]
            self._bytes_left = left = self._bytes_left - size
            # Nearly every piece is one event of one line, which needs no framer.
            if (
                self._is_between_events
                and size <= longest
                and left >= 0
                and data[:7] == b"data: {"
                and data[-2:] == b"\n\n"
                and _LF not in event
                and _CR not in event
            ):
                self.chunks += 1
                read(event, b"")
            else:
                self._frame(data, left)

    def _frame(self, data: bytes, left: int) -> None:
        if not self._streamed:
            if left < 0:
                self._refuse("body-too-large", f"The body exceeds {self._limits.event_bytes} bytes")
            else:
                self._body += data
            return
        try:
            # Reading right up to the limit keeps the result independent of the split.
            self._framer.feed(data if left >= 0 else data[:left], self)
        except OversizedEventError:
            self._refuse("event-too-large", f"An event exceeds {self._limits.event_bytes} bytes")
        self._is_between_events = self._framer.is_idle
        if left < 0:
            self._refuse("stream-too-long", f"The stream exceeds {self._limits.stream_bytes} bytes")

    def finish(self) -> None:
        """The body ended properly: check what can only be checked at the end."""
        if self._closed:
            return
        if self._streamed:
            self._flags.event = self._framer.finish(self)
            if self._flags.event and self.error is None:
                self._flags.unless_damaged(
                    "sse-framing", "unterminated-event", "The stream ends inside an event."
                )
        else:
            self.chunks = 1
            self._read(bytes(self._body), b"")
            self._body.clear()
            self.done = not self.refused
        self._closed = True
        self._flags.event = b""
        if self.error is None and not self._flags.damaged:
            self._check_whole()

    def on_event(self, name: bytes, data: bytes) -> None:
        if self._closed:
            return
        if len(data) < 16:
            data = data.strip()
            if data == b"[DONE]":
                self._flags.event = b""
                self._take_done_marker()
                return
            if not data:
                return
        self.chunks += 1
        if name == b"error":
            said = parse_error(0, data)
            named = error_in(data) or error_in(b'{"error":%b}' % data)
            self._fail(named or ServerError(None, said.type, said.message))
        else:
            self._read(data, name)

    def on_stray_line(self, line: bytes) -> None:
        if self._closed:
            return
        self._flags.event = line
        if error := error_in(line):
            self._fail(error)
        elif self.chunks:
            self._flags.unless_damaged("sse-framing", "stray-line", "A line is no event field.")
        else:
            self._flags.damage("sse-framing", "not-an-event-stream", "The body is not events.")

    def _take(self, data: bytes, name: bytes) -> None:
        """Read one event, or the whole of a body that is not streamed."""
        value = self._decode(_ANYTHING, data)
        if isinstance(value, _Anything) and (value.error or value.object == "error"):
            self._fail(error_in(data))
        elif value is not None:
            self.token_times.append(self._now)
            self._room -= PIECE_BYTES

    def _take_done_marker(self) -> None:
        self.done = True

    def _check_whole(self) -> None:
        """Check a response that arrived whole, undamaged and without an error."""

    def _read(self, data: bytes, name: bytes) -> None:
        self._flags.event = data
        if len(data) > self._too_short_to_be_deep and self._refuse_if_deep(data):
            return
        self._take(data, name)
        if self._room < 0:
            self._refuse_answer()

    def _refuse_answer(self) -> None:
        self._refuse("answer-too-large", f"The answer exceeds {self._limits.answer_bytes} bytes")

    def _decode(self, decoder: "Decoder[T]", data: bytes) -> T | None:
        try:
            return decoder.decode(data)
        except (ValueError, RecursionError):
            return None if self._refuse_if_deep(data) else self._decode_leniently(decoder, data)

    def _decode_leniently(self, decoder: "Decoder[T]", data: bytes) -> T | None:
        if error := error_in(data):
            self._fail(error)
            return None
        try:
            value, had_constants = lenient.load(data)
            decoded = decoder.decode(lenient.dump(value))
        except UnicodeDecodeError as problem:
            self._flags.damage("chunk-shape", "invalid-utf8", f"Byte {problem.start} is not UTF-8.")
        except msgspec.ValidationError as problem:
            self._flags.damage("chunk-shape", "wrong-shape", f"{problem}.")
        except (ValueError, RecursionError) as problem:
            self._flags.damage("chunk-shape", "invalid-json", f"The JSON is invalid: {problem}.")
        else:
            if had_constants and (b'"logprob"' in data or b'"token_logprobs"' in data):
                self._flags.add("logprobs", "not-finite", "A logprob is NaN or infinite.")
            elif had_constants:
                self._flags.add("chunk-shape", "non-finite-number", "JSON has no NaN or Infinity.")
            return decoded
        return None

    def _take_id(self, response_id: str) -> None:
        if self.response_id is None:
            self.response_id = response_id
        elif response_id != self.response_id:
            was, now = quote(self.response_id), quote(response_id)
            self._flags.damage("stream-id", "id-changed", f"The id changes from {was} to {now}.")

    def _fail(self, error: ServerError | None) -> None:
        self.error = self.error or error

    def _refuse_if_deep(self, data: bytes) -> bool:
        if lenient.deeper_than(data, self._limits.json_depth):
            self._refuse("json-too-deep", f"JSON nests over {self._limits.json_depth} levels deep")
        return self.refused

    def _refuse(self, detail: str, reason: str) -> None:
        if not self.refused:
            self.refused = self._closed = True
            self._flags.event = b""
            self._flags.damage("size-limit", detail, f"{reason}, so it was refused.")
            self._body.clear()


class JsonReader(Reader):
    """Also keeps the body, or each event."""

    def __init__(self, body: Mapping[str, Any], traits: Traits) -> None:
        super().__init__(body, traits)
        self._kept: list[bytes] = []

    def documents(self) -> Iterator[Any]:
        return map(json.loads, self._kept)

    def _take(self, data: bytes, name: bytes) -> None:
        super()._take(data, name)
        self._kept.append(data)
        self._room -= len(data)
