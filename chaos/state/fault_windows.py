"""When each recent fault was active."""

import re
from collections import deque
from dataclasses import dataclass
from math import inf

from chaos.events import FaultEnded, FaultFired, Harm
from chaos.wire import Attempt

# Enough to cover every request that still awaits its outcome.
REMEMBERED = 32
# Seconds. What a fault sets off may show a moment after the fault is over.
GRACE = 3.0
# The server itself names these, so it does not matter how late a slow reader learns of one.
_ANNOUNCED: set[Harm] = {"abort", "paused", "no-adapter"}


@dataclass
class FaultWindow:
    fired: FaultFired
    ended: float | None = None
    missed: bool = False

    def covers(self, at: float, since: float = 0.0) -> bool:
        if self.ended is not None and (since > self.ended or at > self.ended + GRACE):
            return False
        return self.fired.at <= at

    def excuses(self, attempt: Attempt, harms: set[Harm | None]) -> bool:
        """`harms` are those that what the request suffered may be."""
        if attempt.status == 404 and attempt.error and self._is_named_in(attempt.error.message):
            harms = harms | {"no-adapter"}
        its_own = harms.intersection(self.fired.excuses)
        if its_own & _ANNOUNCED:
            return self.fired.at <= attempt.ended and attempt.started <= (self.ended or inf)
        return bool(its_own) and self.covers(attempt.ended, attempt.started)

    def _is_named_in(self, message: str) -> bool:
        subject = re.escape(self.fired.subject)
        return bool(subject and re.search(rf"""(?<![^\s`'"]){subject}(?![^\s`'"])""", message))


class FaultWindows:
    def __init__(self) -> None:
        self.windows: deque[FaultWindow] = deque(maxlen=REMEMBERED)
        self.open: list[FaultFired] = []
        self._over_at = -inf

    def at(self, at: float, since: float = 0.0) -> FaultFired | None:
        """The newest fault whose effects could show at that time, in something begun `since`."""
        if at > self._over_at + GRACE and not self.open:
            return None
        return next((w.fired for w in reversed(self.windows) if w.covers(at, since)), None)

    def excuses_at(self, at: float) -> set[Harm]:
        """Of every fault whose effects could show then, since one may follow on another's heels."""
        return {harm for w in self.windows if w.covers(at) for harm in w.fired.excuses}

    def killer(self, at: float, up_since: float) -> FaultFired | None:
        """A lethal fault accounts for the end of the lifetime that it struck, and of no other."""
        struck = (w.fired for w in self.windows if not w.missed and w.covers(at))
        return next((fault for fault in struck if fault.lethal and up_since <= fault.at), None)

    def begin(self, fired: FaultFired) -> None:
        self.windows.append(FaultWindow(fired))
        self._list_open()

    def end(self, ended: FaultEnded) -> None:
        for window in self.windows:
            if window.fired.number == ended.number:
                window.ended, window.missed = ended.at, not ended.took_effect
        self._list_open()

    def end_all(self, at: float) -> None:
        for window in self.windows:
            window.ended = window.ended or at
        self._list_open()

    def _list_open(self) -> None:
        self.open = [window.fired for window in self.windows if window.ended is None]
        self._over_at = max((window.ended or -inf for window in self.windows), default=-inf)
