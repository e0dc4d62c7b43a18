"""Makes a case smaller for as long as it shows the same finding. It does no I/O of its own."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

from msgspec.structs import replace

from chaos.repro import edits, suspects
from chaos.repro.case import Case
from chaos.repro.search import build_up, delta_debug

T = TypeVar("T")
_MAX_TRIED_ALONE = 32
# Beyond this many items, adding them one by one takes longer than a few more restarts.
_MAX_TO_BUILD_UP = 48
_MAX_TRIALS_A_VALUE = 40
_MAX_PASSES = 3
_PLAIN_PROMPT = "Hi"


class Bench(Protocol):
    @property
    def is_fresh(self) -> bool:
        """The next trial meets a server that no trial has touched."""

    async def shows(self, case: Case) -> bool: ...


class Shrinker:
    def __init__(
        self, bench: Bench, is_lethal: bool, most_tries: int, on_progress: Callable[[str], None]
    ) -> None:
        self.best: Case | None = None
        self.stage = "looking for it"
        # Of the best case alone: a larger one may show it more often.
        self.tries = self.hits = 0
        self.is_flaky = False
        # A death on a used server did not repeat on a fresh one.
        self.shows_with_wear = False
        self._bench = bench
        self._is_lethal = is_lethal
        self._most_tries = most_tries
        # What earlier trials left in the server may count, so a death must repeat on a new one.
        self._needs_fresh_server = True
        self._on_progress = on_progress
        self._original: dict[str, int] = {}

    async def run(self, whole: Case) -> None:
        """`best` stays None if the finding never shows."""
        self._original = {f.name: place for place, f in enumerate(suspects.ranked(whole.requests))}
        if not await self._find(whole):
            return
        # One change can allow another, and a flaky case may have failed by luck.
        for _ in range(1 if self._is_lethal else _MAX_PASSES):
            before = self._case
            await self._pass()
            await self._gauge()
            if self._case == before:
                break

    async def _pass(self) -> None:
        for stage, step in (
            ("requests", self._shrink_requests),
            ("faults", self._shrink_faults),
            ("fields", self._shrink_fields),
            ("prompts", self._shrink_prompts),
            ("token budgets", self._shrink_budgets),
            ("timing", self._shrink_timing),
        ):
            self.stage = stage
            self._on_progress(stage)
            await step()
            # The requests that are left kill a fresh server. To prove each field so costs too much.
            self._needs_fresh_server = self.shows_with_wear

    @property
    def _case(self) -> Case:
        assert self.best is not None
        return self.best

    async def _find(self, whole: Case) -> bool:
        """The likeliest cases first, once each. Then the same again, for one that is flaky."""
        singles = (
            []
            if any(f.lethal for f in whole.faults)
            else list(suspects.alone(whole, _MAX_TRIED_ALONE if self._is_lethal else 1))
        )
        circles = list(suspects.circles(whole))
        for round_number in range(self._most_tries):
            for case in [*singles[: 4 if round_number else None], *circles]:
                # Only the whole keeps its lulls, in case that they matter.
                timed = (
                    case.from_zero() if case is circles[-1] and round_number else case.squeezed()
                )
                if await self._try(timed):
                    self.tries += round_number
                    await self._gauge()
                    return True
        return False

    async def _gauge(self) -> None:
        """Whether one try is enough to say that a case does not show it."""
        for _ in range(0 if self._is_lethal else self._most_tries):
            self.tries += 1
            self.hits += await self._bench.shows(self._case)
        self.is_flaky |= self.hits < self.tries

    async def _try(self, case: Case, times: int = 1) -> bool:
        """It becomes the best if it shows the finding that many times."""
        if not (case.requests or case.faults):
            return False
        tries = 0
        for _ in range(times):
            if not (took := await self._tries_until_it_shows(case)):
                return False
            tries += took
        self.best, self.tries, self.hits = case, tries, times
        self._on_progress(self.stage)
        return True

    async def _tries_until_it_shows(self, case: Case) -> int | None:
        for tries in range(1, 1 + (self._most_tries if self.is_flaky else 1)):
            is_proof = self._bench.is_fresh or not (self._is_lethal and self._needs_fresh_server)
            if await self._bench.shows(case):
                # The death has made the server fresh.
                if is_proof or await self._bench.shows(case):
                    return tries
                self.shows_with_wear = True
        return None

    async def _minimise(self, items: list[T], make: Callable[[list[T]], Case]) -> None:
        is_frugal = self._is_lethal and not self.shows_with_wear and len(items) <= _MAX_TO_BUILD_UP
        await (build_up if is_frugal else delta_debug)(items, lambda kept: self._try(make(kept)))

    async def _shrink_requests(self) -> None:
        case = self._case
        likeliest_first = sorted(case.requests, key=lambda request: self._original[request.name])
        await self._minimise(likeliest_first, lambda kept: case.having(kept).squeezed())

    async def _shrink_faults(self) -> None:
        case = self._case
        # A trial takes as long as its faults, and nearly always the last is the one.
        if not (
            case.faults[1:] and await self._try(Case(case.requests, case.faults[-1:]).squeezed())
        ):
            await self._minimise(case.faults, lambda kept: Case(case.requests, kept).squeezed())
        case = self._case

        def with_socket_faults(names: list[str]) -> Case:
            return case.having(
                f if f.name in names else replace(f, socket_fault=None) for f in case.requests
            )

        await self._minimise(
            [request.name for request in case.requests if request.socket_fault], with_socket_faults
        )

    async def _shrink_fields(self) -> None:
        case = self._case
        fields = edits.fields(case)
        await self._minimise(
            fields, lambda kept: edits.without(case, [one for one in fields if one not in kept])
        )

    async def _shrink_prompts(self) -> None:
        done: set[edits.FieldPath] = set()
        while True:
            left = edits.long_values(self._case, only_prompts=self._is_lethal)
            place, value = next((pair for pair in left if pair[0] not in done), (None, ""))
            if place is None:
                return
            done.add(place)
            await self._shorten(partial(edits.with_value, self._case, place, value), value)

    async def _shorten(self, make: Callable[[object], Case], value: str | list[object]) -> None:
        is_long_text = isinstance(value, str) and len(value) > len(_PLAIN_PROMPT)
        if is_long_text and await self._try(make(_PLAIN_PROMPT)):
            return
        pieces, trials = edits.pieces_of(value), 0

        async def test(kept: list[object]) -> bool:
            nonlocal trials
            trials += 1
            return trials <= _MAX_TRIALS_A_VALUE and await self._try(
                make(edits.joined(kept, value))
            )

        if not self._is_lethal:
            await delta_debug(pieces, test, least=1)
            return
        for size in _doubling(len(pieces)):
            if await test(pieces[:size]) or await test(pieces[-size:]):
                return

    async def _shrink_budgets(self) -> None:
        for place, budget in edits.budgets(self._case).items():
            if not await self._try(edits.without(self._case, [place])):
                for smaller in _doubling(budget):
                    if await self._try(edits.with_value(self._case, place, budget, smaller)):
                        break

    async def _shrink_timing(self) -> None:
        if len(self._case.sessions) > 1 and not self._case.faults:
            for case in edits.plainer_timings(self._case):
                # Twice, or luck could trade a sure case for a race.
                if await self._try(case, times=2):
                    return


def _doubling(below: int) -> list[int]:
    return [2**power for power in range(24) if 2**power < below]
