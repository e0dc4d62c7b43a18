"""What triage reports."""

import re
from typing import Literal

from msgspec import Struct

from chaos.core.findings import signature_of
from chaos.util.text import OwnText

IncidentKind = Literal[
    "engine_death", "hang", "cancelled_error", "cancel_scope", "exception", "orderly_stop"
]

# Quoted text, and any word with a digit, slash or equals sign: ids, sizes, paths and values.
_VARYING = re.compile(r"""(?<!\w)'[^']*'?|"[^"]*"?|\[[^\]]*\]?|\{.*|(?<!\S)[^\s\d/=]*[\d/=]\S*""")
_WORD = re.compile(r"[a-z]+")


class RootCause(Struct, frozen=True):
    type: OwnText
    message: str
    frame: OwnText | None = None  # The innermost one in vLLM: "vllm/file.py:12 in function".
    request_ids: tuple[OwnText, ...] = ()
    known: OwnText | None = None  # Its name in known.toml.
    advice: OwnText | None = None

    @property
    def is_emulator_limit(self) -> bool:
        """The emulator lacks something, which says nothing about vLLM."""
        return self.known == "emulator-limit"


class Incident(Struct, frozen=True):
    kind: IncidentKind
    at: float
    # What tells it from other incidents of its kind.
    detail: tuple[OwnText, ...]
    root_cause: RootCause | None
    excerpt: str
    line: int = 0  # Where it starts in the log, counting from 1.
    note: OwnText | None = None  # Why there is no root cause, or why it is only the likely one.
    cancelled_as_context: bool = False  # A CancelledError was being handled when this was raised.
    starting: bool = False  # The engine died before it was ready.
    aftermath: bool = False  # Raised while the server was going down, so probably a consequence.
    warning: bool = False  # vLLM logged it as a warning, and went on.
    handled: bool = False  # vLLM refused a request, or passed on a call that it could not parse.
    frames: tuple[str, ...] = ()  # Of a native crash, innermost first.

    @property
    def signature(self) -> str:
        return signature_of(self.kind, self.detail)


def detail_of(cause: RootCause) -> tuple[str, ...]:
    """What repeats share, whatever their ids, addresses and line numbers."""
    if cause.known:
        return (cause.known,)
    function = cause.frame.rpartition(" in ")[2].strip("<>") if cause.frame else ""
    fixed = _VARYING.sub(" ", cause.message.partition("\n")[0][:300])
    words = "-".join(_WORD.findall(fixed.lower())[:6])[:48]
    name = "" if cause.type == "CancelledError" else cause.type[:60]
    return tuple(part for part in (name, function[:60], words) if part)
