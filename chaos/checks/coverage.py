from collections.abc import Iterator

from chaos.checks.base import Check
from chaos.checks.preemption import why_no_preemption
from chaos.checks.regressions import ENOUGH_TRIES, accepted_losses, was_tried
from chaos.events import Event, OutageEnded, RunResumed, SourceStatus, Tally
from chaos.state.cache_pressure import CACHE_FILL
from chaos.state.fault_windows import GRACE
from chaos.state.history import History
from chaos.state.symptoms import OVERLOAD, SHED, SLOW_START
from chaos.util.durations import format_duration

MAX_LOST = 0.25
MAX_BLIND = 0.25
# For the load that is lost with no fault of ours to explain it.
MAX_UNEXPLAINED = 0.05
MAX_RETRIED = 0.02
# Fewer requests than this show no habit.
FEW = 10
# A shorter lag is a busy tester, and a longer one a tester that did not run.
_SHORTEST_PAUSE = 3.0


class Coverage(Check):
    name = "coverage"
    summary = "The run did enough, and saw enough, for a pass to mean something."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._log_blind_since: float | None = None
        self._log_blind_for = self._paused_for = self._down_for = 0.0
        self._undelivered_in_faults = 0

    def observe(self, event: Event) -> None:
        if isinstance(event, SourceStatus) and event.source == "log":
            self._log_blind_for = self._blind_seconds()
            self._log_blind_since = None if event.seeing else event.at
        if isinstance(event, Tally) and (
            self.history.faults.at(event.at) or self.history.cache.was_filling(event.at - GRACE)
        ):
            self._undelivered_in_faults += event.undelivered
        if isinstance(event, Tally) and event.lag > _SHORTEST_PAUSE:
            self._paused_for += event.lag / max(1, event.effort.workers)
        if isinstance(event, RunResumed) and self._log_blind_since is not None:
            self._log_blind_for += event.gap_since - self._log_blind_since
            self._log_blind_since = None
        # The run's clock stands still for the downtime that a fault causes.
        if isinstance(event, OutageEnded) and not event.outage.injected_by:
            self._down_for += event.at - event.outage.began

    def doubts(self) -> Iterator[str]:
        if self.history.ended:
            yield from self.doubts_of_lost_time()
            yield from self._other_doubts()

    def doubts_of_lost_time(self) -> Iterator[str]:
        """Those that an early end or a lost server is enough to raise."""
        history, ended = self.history, self.history.ended
        if ended is None:
            return
        if ended.ending != "completed" and not history.router:
            planned = history.scenario.duration
            of_planned = f" of {format_duration(planned)}" if planned else ""
            lasted = format_duration(ended.load_seconds)
            yield f"The run ended after {lasted}{of_planned}: {ended.detail}"
        if history.load is None:
            return
        if not history.router:
            yield from self._lost_load()
        yield from (doubt for part, doubt in self._idle_parts() if not self._had_its_chance(part))
        if ended.ending == "completed" and history.outage:
            yield "The server was down when the run ended."
        yield from self._if_long("The server was down or could not be reached", self._down_for)

    def _other_doubts(self) -> Iterator[str]:
        history = self.history
        if history.load is None:
            return
        retries = 0 if history.router else history.requests.retries
        if retries >= max(FEW, MAX_RETRIED * history.total()):
            yield (
                f"{retries:,} of {history.total():,} requests had to be sent again: "
                "the server closed their connection with no answer. Most clients would fail."
            )
        yield from (doubt for part, doubt in self._idle_parts() if self._had_its_chance(part))
        for feature, trial in history.load.trials.items():
            if trial.outcome == "no answer":
                yield (
                    f"The server may hang on the feature {feature}, so the load left it out. "
                    f"{trial.reason} If it is only slow, raise --first-token-timeout."
                )
        yield from self._if_long("The server's log could not be read", self._blind_seconds())
        yield from self._if_long(
            "The load generator was paused or starved of CPU", self._paused_for
        )
        if (unsent := history.requests.unsent_seconds) > MAX_LOST * history.load_seconds:
            yield f"Absent workers cost {format_duration(unsent)} of the load."

    def _if_long(self, what: str, seconds: float) -> Iterator[str]:
        if seconds > MAX_BLIND * self.history.watched_seconds:
            yield f"{what} for {format_duration(seconds)}."

    def _lost_load(self) -> Iterator[str]:
        history = self.history
        lost = history.requests.excuses | {
            SHED: history.requests.symptoms["rejected", SHED],
            "undelivered": history.requests.undelivered,
        }
        # The check of overload has a limit of its own for the last two.
        planned = {*history.faults_fired, *(f.fault for f in history.faults.open), SLOW_START}
        planned.add(CACHE_FILL)
        unexplained = {
            name: n for name, n in lost.items() if name not in (*planned, SHED, OVERLOAD)
        }
        unexplained["undelivered"] -= self._undelivered_in_faults
        if too_much := self._past(MAX_LOST, lost) or self._past(MAX_UNEXPLAINED, unexplained):
            yield too_much
        elif not history.total("ok") + history.requests.symptoms["rejected", "invited"]:
            yield "No request succeeded."

    def _past(self, limit: float, lost: dict[str, int]) -> str | None:
        share = sum(lost.values()) / max(
            1, self.history.total() + self.history.requests.undelivered
        )
        if share <= limit:
            return None
        parts = ", ".join(f"{name}: {count}" for name, count in lost.items() if count)
        return f"{share:.0%} of the load tested nothing ({parts}); the limit is {limit:.0%}."

    def _had_its_chance(self, part: str) -> bool:
        """More time on a living server would not have helped it."""
        kind, _, name = part.partition(" ")
        served = self.history.requests.by_workload[name, "ok"] if kind == "workload" else 0
        lacking = (f"{one.kind} {one.name}" for one in self.history.skipped if one.is_unsupported)
        return served >= ENOUGH_TRIES or part in lacking

    def _idle_parts(self) -> Iterator[tuple[str, str]]:
        """Each with its doubt."""
        history = self.history
        if not (history.load and history.ended and history.ended.ending == "completed"):
            return
        reasons = {f"{skip.kind} {skip.name}": f" {skip.reason}" for skip in history.skipped}
        if history.load.cache_workload and not history.cache.was_reached:
            reasons[f"workload {history.load.cache_workload}"] = f" {why_no_preemption(history)}"
        tried = [f"workload {name}" for name in history.load.workloads if was_tried(history, name)]
        accepted = {f"workload {name}" for name in accepted_losses(history)}
        for part in dict.fromkeys([*history.load.named, *tried]):
            kind, _, name = part.partition(" ")
            done = history.faults_fired[name] if kind == "fault" else history.jobs_done(name)
            if not (done or part in accepted):
                yield part, f"The {part} never did its job.{reasons.get(part, '')}"

    def _blind_seconds(self) -> float:
        since = self._log_blind_since
        return self._log_blind_for + (0 if since is None else self.history.now - since)
