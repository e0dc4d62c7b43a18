"""Reassembles one writer's lines into a traceback with its chain and groups."""

import re
from typing import Literal

from msgspec import Struct

from chaos.triage.clipped import Clipped
from chaos.triage.lines import Line, LogPosition

LONGEST_EXCERPT = 8_000
LONGEST_STACK = 48_000
LONGEST_MESSAGE = 2_000
LONGEST_CHAIN = 64
_MESSAGE_LINES = 4
_FIRST_LINES = 4

ChainLink = Literal["none", "cause", "context", "member"]

_SHAPE = re.compile(
    r"(?:\s*[|+](?: |$))?(?P<indent>\s*)(?:"
    r'(?P<frame>File "[^"]+", line \d+(?:, in |$))'
    r"|(?P<header>(?:Exception Group |Exception in worker .*)?"
    r"Traceback \(most recent call last\):$)"
    r"|(?P<cause>The above exception was the direct cause)"
    r"|(?P<context>During handling of the above exception)"
    r"|(?P<member>(?:\+-)?\+-{8,} \d+ -{8,})"
    r"|(?P<raised>(?P<name>[A-Za-z_][\w.<>]{0,200})(?:\(\w+\))?(?::(?: |$)|$))"
    r")?"
)
_SURE_NAME = re.compile(
    r"(?:^|\.)(?:[A-Z_]\w*(?:Error|Exception|ExceptionGroup)|Exception|ExceptionGroup"
    r"|KeyboardInterrupt|SystemExit)$"
)
_LIKELY_NAME = re.compile(r"(?:^|\.)_?[A-Z]\w*[a-z]\w*$|\.\w*(?:error|timeout)$")
_NOT_A_NAME = re.compile(r"(?:Warning|^(?:Note|None|NoneType|True|False|Loading|Traceback|File))$")


class Raised(Struct):
    """One exception of a traceback."""

    type: str  # Without its module, unless that is all that tells it apart.
    message: str
    stack: str
    link: ChainLink  # How the exception printed before it relates to it.


class OpenTraceback:
    """A traceback as it is being read. Groups are flattened in the order of printing."""

    def __init__(self, first: Line, place: LogPosition, *, headed: bool) -> None:
        self.writer = first.writer
        self.level = first.level
        self.warning = first.level == "WARNING"
        self.place = place
        self.headed = headed  # False for an excerpt that starts part-way through.
        self.announced_fatal = False
        self.chain: list[Raised] = []
        self.excerpt = Clipped(LONGEST_EXCERPT)
        self.last_line, self.last_at = place.line, place.at
        self.expecting = True  # An exception line must still come.
        self.message_lines = 0  # How many more lines may continue the message.
        self._stack = Clipped(LONGEST_STACK)
        self._link: ChainLink = "none"
        self._frames = False
        self._first_frame: LogPosition | None = None
        self._frame_indent = 0
        self._after_frame = False
        self._interrupted = 0

    @property
    def stack(self) -> str:
        """The frames that no exception line has closed."""
        return self._stack.text()

    @property
    def lost_its_head(self) -> bool:
        return not self.headed and self.place.line <= _FIRST_LINES

    @property
    def is_cut(self) -> bool:
        return self.lost_its_head or not self.chain

    @property
    def hungry(self) -> bool:
        """Whether a line that looks like nothing special may belong here."""
        return self.expecting or self._frames or self.message_lines > 0

    def add_frames(self, lines: str) -> None:
        """Takes many lines at once that are known to be frames and their source."""
        self._stack.add(lines)
        self.excerpt.add(lines)
        self._after_frame = 'File "' in lines[lines.rfind("\n") + 1 :]

    def add(self, line: Line, place: LogPosition) -> "OpenTraceback | None":
        """Takes a line. Returns a new traceback if the line shows that this one has ended."""
        shape = _SHAPE.match(line.text)
        assert shape
        rest = line.text[shape.end("indent") :]
        after_frame, self._after_frame = self._after_frame, False
        match shape.lastgroup:
            case "header":
                if self.chain and not self.expecting:
                    self._disown_title()
                    return self._successor(line, place, headed=True)
                if self._frames:
                    # Another thread cut in. Its exception comes first, and ours may follow.
                    self._interrupted += 1
                    self._stack, self._frames = Clipped(LONGEST_STACK), False
            case "frame":
                self._frames = self._after_frame = True
                self._first_frame = self._first_frame or place
                self._frame_indent, self.message_lines = len(shape["indent"]), 0
                self._stack.add(rest)
            case "cause" | "context" | "member" as link:
                self._link, self.expecting, self.message_lines = link, True, 0
                self._stack, self._frames = Clipped(LONGEST_STACK), False
            case "raised" if self._is_exception(shape, line, after_frame):
                if not self.expecting and not self._quotes_remote_traceback():
                    return self._successor(line, place, headed=False)
                self._raise(shape["name"], line.text[shape.end() :])
            case _ if line.level == "PLAIN":
                self.message_lines = 0
                return None
            case _ if self.message_lines:
                self._continue_message(rest)
            case _ if not self.hungry:
                return None
            case _ if not self.expecting and not after_frame and not shape["indent"]:
                # A message that quotes frames, as the compiler's do, has gone back to prose.
                self._frames = self._frame_indent == 0 and place.line - self.last_line < 3
                return None
            case _ if not shape["indent"] and not after_frame and not rest.startswith(("^", "~")):
                return None
        self.excerpt.add(line.text[:LONGEST_MESSAGE])
        self.last_line, self.last_at = place.line, place.at
        return None

    def _is_exception(self, shape: re.Match[str], line: Line, after_frame: bool) -> bool:
        name = shape["name"]
        if self._frames and len(shape["indent"]) > self._frame_indent:
            return False
        if _SURE_NAME.search(name):
            return not self.message_lines or self._interrupted > 0 or name.endswith("DeadError")
        if not self.expecting or line.level == "PLAIN":
            return False
        if _NOT_A_NAME.search(name) or not _LIKELY_NAME.search(name):
            return False
        # Where indentation was lost, the line after a frame is source code.
        return not (after_frame and self._frame_indent == 0)

    def _quotes_remote_traceback(self) -> bool:
        return self._frames and self.chain[-1].type == "RayTaskError"

    def _raise(self, name: str, message: str) -> None:
        short = name.rpartition(".")[2]
        type_name = short if short[:1].isupper() or short[:1] == "_" else name
        self.chain.append(Raised(type_name, message[:LONGEST_MESSAGE], self.stack, self._link))
        if len(self.chain) > LONGEST_CHAIN:
            del self.chain[LONGEST_CHAIN // 2]
        self._stack, self._link = Clipped(LONGEST_STACK), "none"
        self._frames = self.expecting = False
        self._first_frame = None
        self.message_lines = _MESSAGE_LINES

    def _continue_message(self, text: str) -> None:
        self.message_lines -= 1
        last = self.chain[-1]
        if not text or text.startswith("+--"):
            self.message_lines = 0
        # Without a logger's prefix, the next line could be anyone's.
        elif self.writer.logger or last.type == "ValidationError" or last.message.endswith(":"):
            last.message = f"{last.message}\n{text}".lstrip()[:LONGEST_MESSAGE]
        else:
            self.message_lines = 0

    def _disown_title(self) -> None:
        """The line just before a new traceback is its title, not the end of our message."""
        if self.message_lines:
            last = self.chain[-1]
            last.message = last.message.rpartition("\n")[0] or last.message

    def _successor(self, line: Line, place: LogPosition, *, headed: bool) -> "OpenTraceback":
        resumed = None if headed else self._first_frame
        successor = OpenTraceback(line, resumed or place, headed=headed)
        if not headed:
            successor._interrupted = max(self._interrupted - 1, 0)
        if resumed:
            successor.add_frames(self.stack)
        successor.add(line, place)
        return successor


def begin(line: Line, place: LogPosition) -> OpenTraceback | None:
    """The traceback that starts with this line, if one does."""
    shape = _SHAPE.match(line.text)
    assert shape
    if shape.lastgroup == "raised":
        # An exception without frames: the end of an excerpt, or the start of a chain.
        if line.level in ("WARNING", "PLAIN") or not _SURE_NAME.search(shape["name"]):
            return None
    elif shape.lastgroup not in ("header", "frame"):
        return None
    trace = OpenTraceback(line, place, headed=shape.lastgroup == "header")
    trace.add(line, place)
    return trace
