"""The processes that send one server's load: their clocks, their shares, and what they hold."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from chaos import wire
from chaos.events import Effort

# Lets the estimate of a worker's clock follow a drift, in seconds a batch.
_DRIFT = 1e-4
# A worker that has not reported for this long is not sending either.
_SILENCE = 1.5


@dataclass
class _Member:
    latest: wire.Batch = field(default_factory=lambda: wire.Batch(0))
    offset: float = float("inf")
    # On the worker's own clock.
    last_progress: float = float("-inf")
    silent_for: float = 0.0
    is_missing: bool = False
    cpu_seconds: float = 0.0


class WorkerPool:
    def __init__(self) -> None:
        # By worker; the local runner is None.
        self._members: dict[int | None, _Member] = {}
        self._wanted_users = 0
        self._seconds = self._lost_seconds = 0.0

    @property
    def present(self) -> dict[int | None, wire.Batch]:
        """With the latest batch of each."""
        return {n: member.latest for n, member in self._members.items() if not member.is_missing}

    @property
    def users(self) -> int:
        """As many as Locust runs now."""
        return sum(batch.users for batch in self.present.values())

    @property
    def misses_any(self) -> bool:
        return any(member.is_missing for member in self._members.values())

    def take(self, batch: wire.Batch, now: float) -> None:
        """Puts the batch's times on our clock."""
        member = self._members.setdefault(batch.worker, _Member())
        # The batch that travelled fastest gives the best estimate of the worker's clock.
        offset = member.offset = min(member.offset + _DRIFT, now - batch.sent_at)
        member.latest, member.silent_for = batch, 0.0
        member.cpu_seconds += batch.cpu_seconds
        for attempt in batch.attempts:
            attempt.started += offset
            attempt.last_progress += offset
            attempt.ended += offset
        # Told again under another offset, a hung server's last token would pass for a new one.
        if batch.last_progress and batch.last_progress > member.last_progress:
            member.last_progress = batch.last_progress
            batch.last_progress += offset
        else:
            batch.last_progress = 0.0

    def offset(self, worker: int | None) -> float | None:
        """What to add to that worker's times, if it is still known."""
        return self._members[worker].offset if worker in self._members else None

    def update(self, workers: wire.WorkerList) -> Counter[str]:
        """Returns the requests, by workload, that went down with workers that are gone."""
        self._wanted_users = workers.users
        lost: Counter[str] = Counter()
        for number, member in list(self._members.items()):
            member.is_missing = number in workers.missing
            if number not in workers.present and not member.is_missing:
                lost.update(self._members.pop(number).latest.open)
        return lost

    def write_off(self) -> Counter[str]:
        """At the end: the requests that never came to one."""
        lost: Counter[str] = Counter()
        for member in self._members.values():
            lost.update(member.latest.open)
            member.latest.open = {}
        return lost

    def shares(
        self, pace: wire.Pace, taken: Mapping[int | None, int] = {}
    ) -> dict[int | None, tuple[int | None, float | None]]:
        """Users and rate for each worker, in proportion to the users that Locust gave it.

        `taken` are the users of each that other servers have.
        """
        sizes = {number: batch.users for number, batch in self.present.items()}
        if None in sizes:
            return {None: (pace.users, pace.rate)}
        free = {number: max(0, size - taken.get(number, 0)) for number, size in sizes.items()}
        if pace.users is None:
            limits = sizes
        else:
            limits = apportion(pace.users, free if sum(free.values()) >= pace.users else sizes)
        shares: dict[int | None, tuple[int | None, float | None]] = {}
        for number in self._members:
            if limit := limits.get(number, 0):
                rate = pace.rate and pace.rate * limit / sum(limits.values())
                shares[number] = (pace.users and limit, rate)
            else:
                shares[number] = (0, None)
        return shares

    def tick(self, seconds: float, is_loading: bool) -> None:
        self._seconds += seconds
        members = self._members.values()
        for member in members:
            member.silent_for += seconds
        if is_loading and self._wanted_users:
            sending = sum(one.latest.users for one in members if one.silent_for < _SILENCE)
            self._lost_seconds += seconds * max(0.0, 1 - sending / self._wanted_users)

    def take_effort(self) -> Effort:
        used = [member.cpu_seconds for member in self._members.values()]
        busiest = min(1.0, max(used, default=0) / self._seconds) if self._seconds else 0.0
        effort = Effort(
            len(self.present), round(sum(used), 4), round(busiest, 3), round(self._lost_seconds, 3)
        )
        for member in self._members.values():
            member.cpu_seconds = 0.0
        self._seconds = self._lost_seconds = 0.0
        return effort


def apportion(total: int, sizes: dict[int | None, int]) -> dict[int | None, int]:
    """Whole numbers that add up to `total`, by largest remainder."""
    whole = sum(sizes.values())
    if not whole:
        return {}
    parts = {key: divmod(total * size, whole) for key, size in sizes.items()}
    left = total - sum(part for part, _ in parts.values())
    lucky = sorted(parts, key=lambda key: -parts[key][1])[:left]
    return {key: part + (key in lucky) for key, (part, _) in parts.items()}
