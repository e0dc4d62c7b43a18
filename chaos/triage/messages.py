"""Causes and request ids that come in plain messages, outside any traceback."""

import re

from chaos.triage.incidents import RootCause
from chaos.triage.known import root_cause
from chaos.triage.tracebacks import LONGEST_MESSAGE
from chaos.triage.wording import CRASH_SIGNALS, LAST_WORDS

MAX_REQUEST_IDS = 256

_THROWN = re.compile(r"terminate called after throwing an instance of '([^']{1,100})'")
_LAST_WORDS = [(name, re.compile(pattern)) for _, name, pattern in LAST_WORDS]
_EXIT_CODE = re.compile(r"(?:exit code:?|Failed core proc\(s\): \{'\w+':) -(\d+)")
_REQUEST_IDS = re.compile(
    r"\breq_id=(?P<one>[^,)]+)|\breq_ids=\[(?P<list>[^\]]*+)"
    r"|\bnum_scheduled_tokens=\{(?P<counts>[^}]*+)"
)


def cause_in(message: str) -> RootCause | None:
    """The cause that a death marker states itself, as native crashes do."""
    if thrown := _THROWN.match(message):
        return root_cause(thrown[1], "")
    for name, pattern in _LAST_WORDS:
        if found := pattern.match(message):
            return root_cause(name, (found[1] if pattern.groups else message)[:LONGEST_MESSAGE])
    code = _EXIT_CODE.search(message, 0, LONGEST_MESSAGE)
    return cause_of_exit(-int(code[1][:3]), message[:LONGEST_MESSAGE]) if code else None


def cause_of_exit(
    status: int, message: str = "The server's process ended on this signal."
) -> RootCause | None:
    """`status` is negative for a signal."""
    signal = CRASH_SIGNALS.get(str(-status))
    return root_cause(signal[0], message) if signal else None


def request_ids(dump: str) -> tuple[str, ...]:
    """The requests of the step that failed, from vLLM's dump of its scheduler output."""
    ids: dict[str, None] = {}
    for found in _REQUEST_IDS.finditer(dump):
        for item in found[found.lastgroup or 0].split(", "):
            name = item.rpartition(": ")[0] if found.lastgroup == "counts" else item
            if name := name.strip("'\" ")[:200]:
                ids[name] = None
    return tuple(ids)[:MAX_REQUEST_IDS]
