"""What a crash handler prints after its first line: the rest of its message, and its stack."""

import re

from chaos.triage.frames import innermost_vllm_frame
from chaos.triage.incidents import RootCause
from chaos.triage.known import root_cause
from chaos.triage.lines import LogPosition
from chaos.triage.tracebacks import LONGEST_MESSAGE

MAX_FRAMES_A_STACK = 16
MAX_FRAMES = 32
_MAX_FRAME_LENGTH = 200
_MAX_GAP_LINES = 40
_MESSAGE_LINES = 3
# Those of faulthandler and TVM, Abseil, UCX and Open MPI, PyTorch, and Rust. Innermost comes first.
_SHAPE = re.compile(
    r"(?P<other_thread>Thread 0x.*most recent call first)"
    r"|(?P<own_thread>(?:Current thread 0x|Stack ).*most recent call first)"
    r'|File "[^"]*", line \d+,? in |(?:PC: )?@ +0x|(?:\[\S+\] \[ ?)?\d+\]? +(?:0x|/)'
    r"|frame #\d+: |\d+: +(?:0x|<|\w+::)"
)


class Crash:
    def __init__(self) -> None:
        self.frame: str | None = None  # The innermost one in vLLM, of the thread that crashed.
        self._own: list[str] = []
        self._others: list[str] = []
        self._stack, self._room = self._own, MAX_FRAMES_A_STACK
        self._last_line: int | None = None
        self._said: tuple[RootCause, LogPosition] | None = None
        self._message_lines = 0

    @property
    def frames(self) -> tuple[str, ...]:
        """A thread that runs no Python has no stack, and then the others are all there is."""
        return tuple(self._own or self._others)

    def begin(self, cause: RootCause | None, place: LogPosition) -> None:
        self._last_line = place.line
        self._said = (cause, place) if cause else None
        self._message_lines = _MESSAGE_LINES if cause and cause.message.endswith(":") else 0

    def hungry(self, line: int) -> bool:
        return self._last_line is not None and line - self._last_line <= _MAX_GAP_LINES

    def add_frame(self, text: str, line: int) -> bool:
        """Whether the text is part of a stack."""
        text = text.strip()
        shape = _SHAPE.match(text)
        if not shape:
            return False
        self._last_line, self._message_lines = line, 0
        if shape.lastgroup:
            self._stack = self._own if shape.lastgroup == "own_thread" else self._others
            self._room = MAX_FRAMES_A_STACK
            return True
        if self._stack is self._own:
            self.frame = self.frame or innermost_vllm_frame(text)
        if self._room and len(self._stack) < MAX_FRAMES:
            self._room -= 1
            self._stack.append(text[:_MAX_FRAME_LENGTH])
        return True

    def add_message(self, text: str) -> tuple[RootCause, LogPosition] | None:
        """The fuller cause, if the text goes on with a message that ended in a colon."""
        if not text or text.startswith(("note: ", "stack backtrace")):
            self._message_lines = 0
        if not self._message_lines:
            return None
        self._message_lines -= 1
        return self._extend(f"\n{text}")

    def add_what(self, message: str) -> tuple[RootCause, LogPosition] | None:
        """The same for the `what():` line of an uncaught C++ exception."""
        if not self._said or self._said[0].message:
            return None
        return self._extend(message.partition(":")[2].strip())

    def _extend(self, text: str) -> tuple[RootCause, LogPosition] | None:
        if self._said:
            cause, place = self._said
            self._said = root_cause(cause.type, (cause.message + text)[:LONGEST_MESSAGE]), place
        return self._said
