"""The record of sessions and calls. Only open sessions and the latest calls are kept."""

import secrets
import time
from collections import deque
from dataclasses import dataclass, field

from chaos.toolserver.messages import CallEntry, Page, SessionEntry
from chaos.util.text import shorten

MAX_OPEN = 10_000
MAX_LISTED = 20
_LONGEST_TEXT = 200


@dataclass
class ToolSession:
    number: int
    request_id: str
    opened: float = field(default_factory=time.monotonic)
    calls: int = 0
    # The last fault that struck one of its calls.
    fault: str = ""


class Ledger:
    def __init__(self) -> None:
        self._instance = secrets.token_hex(8)
        self._sessions = self._calls = 0
        self._open: dict[int, ToolSession] = {}
        self._latest_calls: deque[CallEntry] = deque(maxlen=MAX_LISTED)

    @property
    def is_full(self) -> bool:
        return len(self._open) >= MAX_OPEN

    def open(self, request_id: str) -> ToolSession:
        self._sessions += 1
        session = ToolSession(self._sessions, shorten(request_id, _LONGEST_TEXT))
        self._open[session.number] = session
        return session

    def close(self, session: ToolSession) -> None:
        del self._open[session.number]

    def note_call(self, session: ToolSession, code: str) -> None:
        self._calls += 1
        session.calls += 1
        entry = CallEntry(session.number, session.request_id, shorten(code, _LONGEST_TEXT))
        self._latest_calls.append(entry)

    def page(self, struck: dict[str, int], prefix: str, within: float, after: int) -> Page:
        """Of open sessions, it counts those whose request id starts with `prefix`, that are at
        most `within` seconds old, and whose number is above `after`."""
        now = time.monotonic()
        chosen = [
            session
            for session in self._open.values()
            if session.request_id.startswith(prefix)
            and now - session.opened <= within
            and session.number > after
        ]
        return Page(
            instance=self._instance,
            sessions=self._sessions,
            calls=self._calls,
            open_sessions=len(chosen),
            oldest_open=[
                SessionEntry(s.number, s.request_id, round(now - s.opened, 1), s.calls, s.fault)
                for s in chosen[:MAX_LISTED]
            ],
            newest_open=chosen[-1].number if chosen else 0,
            latest_calls=list(self._latest_calls),
            struck=struck,
        )
