"""A run whose load is one trial after another. Monitors, checks and restarts are as usual."""

import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from chaos import wire
from chaos.checks.base import Finding
from chaos.core.recorded_request import RecordedRequest
from chaos.events import LoadStarted
from chaos.faults.schedule import scheduled_fault
from chaos.monitors.idle_probe import IdleProbe
from chaos.monitors.metrics import sample_metrics
from chaos.monitors.recorder import until
from chaos.protocol.kinds import CONTAMINATION, SCORES_DIFFER
from chaos.repro.case import Case, for_model, with_secrets, with_trial_salt
from chaos.repro.likeness import is_death, is_same, leaks_within
from chaos.repro.obstacles import why_blind, why_in_vain
from chaos.repro.trust import known_fault, why_harmful
from chaos.run.driver import Driver, RunEnd
from chaos.run.load_phases import is_settled
from chaos.run.operator_routes import find_operator_routes
from chaos.run.planning import why_protected
from chaos.run.selection import ASK_FOR_CONSENT
from chaos.run.target_run import TargetRun
from chaos.store.bundle import Bundle, Firing
from chaos.target.models import choose_model
from chaos.util import clock
from chaos.util.errors import UsageError

# For a death that follows the last reply, and for the log to be read.
_GRACE, _LOG_GRACE, _ABORT_GRACE = 0.1, 1.5, 2.0
_MAX_RECALLED = 4096, 8 * 1024 * 1024


ReplayJob = Callable[["ReplayDriver"], Awaitable[None]]


class ReplayDriver(Driver):
    def __init__(self, run: TargetRun, bundle: Bundle, job: ReplayJob, log_copy: Path) -> None:
        super().__init__(run)
        self.api = run.target.api
        self.trials = self.restarts = 0
        self.server_version: str | None = None
        # The bundle's finding as it last showed, and the others that trials have met.
        self.finding: Finding | None = None
        self.others: Counter[str] = Counter()
        self.notes: list[str] = []
        self.log_copy = log_copy
        self._bundle = bundle
        self._wanted, self._kind = bundle.finding, bundle.finding.declared
        self._job = job
        self._touched: int | None = None
        self._trial_began = 0.0
        # The findings' counts when the trial began, and when it ran out of time, if it did.
        self._before: dict[str, int] = {}
        self._when_cut_off: list[Finding] | None = None
        self._history, self._recorder, self._link = run.history, run.recorder, run.link
        self._scenario = run.settings.scenario
        self._is_ours = run.target.server.is_launched
        self._idle = IdleProbe(self.api, run.recorder, bundle.profile.context_length, self._is_ours)

    @property
    def is_fresh(self) -> bool:
        return self._history.outage is not None or self._touched != self._history.lifetime

    async def take(self, bundle: Bundle) -> Case:
        """Turns to a bundle of the same run as the first. Raises UsageError if it can't be tried.

        Its case is for this server's model, and has the faults that can be fired here.
        """
        self._bundle, self._wanted, self._kind = bundle, bundle.finding, bundle.finding.declared
        self.notes = []
        requests = [for_model(one, bundle.profile.model, self.api.model) for one in bundle.flights]
        requests = [with_secrets(one, self._scenario.client.extra_body) for one in requests]
        await until(lambda: self._history.is_serving)
        case = Case(requests, list(filter(self._can_fire, bundle.faults)))
        is_allowed = self._is_ours or self.run.settings.options.allow_disruption
        if not is_allowed and (what := why_harmful(case)):
            raise UsageError(
                f"The bundle {what}, which could take down a server that was not launched for it. "
                + ASK_FOR_CONSENT
            )
        sample = await sample_metrics(self.api)
        has_metrics = sample is not None and sample.running is not None
        if why := why_blind(self._kind, self._history, has_metrics, self._is_ours):
            raise UsageError(why)
        return case

    async def shows(self, case: Case, keeps_replies: bool = False) -> bool:
        is_shown = await self.watch(lambda: self._resend(case.from_zero(), keeps_replies))
        if is_shown and self._kind is CONTAMINATION:
            return leaks_within(await self.sent())
        return is_shown

    async def watch(self, act: Callable[[], Awaitable[None]]) -> bool:
        """Whether the finding follows from `act`, which gets a server that serves."""
        history = self._history
        await until(lambda: history.is_serving)
        self.restarts += self._touched not in (None, history.lifetime)
        self.trials, self._touched = self.trials + 1, history.lifetime
        self._trial_began = clock.now()
        self._before = {
            found.signature: found.count for found in self._recorder.evaluator.findings()
        }
        self._when_cut_off = None
        running = await self._running() if self._kind.replay == "drop" else None
        if self._kind.replay == "idle":
            # What an earlier trial leaked is still there.
            await self._idle.take_baseline()
        await act()
        await self._settle()
        is_left_running = running is not None and await self._still_generates(running)
        return self.has_shown() or (is_left_running and self._when_cut_off is None)

    def has_shown(self) -> bool:
        history, shown = self._history, False
        # To cut a trial off drops its requests. What follows from that is not the case's doing.
        is_whole = self._when_cut_off is None
        findings = self._recorder.evaluator.findings() if is_whole else self._when_cut_off or []
        for finding in (f for f in findings if f.count > self._before.get(f.signature, 0)):
            if is_same(self._wanted, finding, history.sources.sees("log")):
                self.finding, shown = finding, True
            elif not finding.declared.is_aftermath:
                self.others[finding.signature] += 1
        # With a URL alone, it is a finding only once the server is back or the run is over.
        is_gone = history.outage and not history.outage.kind and "refused" in history.outage.signs
        return shown or bool(is_whole and is_gone and is_death(self._wanted))

    async def offender(self) -> RecordedRequest | None:
        """A request of the last trial that showed the finding by itself."""
        requests = await self.sent()
        return next((f for f in requests if self._wanted.cause in (f.symptom, *f.symptoms)), None)

    async def why_in_vain(self, case: Case) -> str | None:
        """Of the last trial."""
        skips = self._recorder.evaluator.verdict().skipped
        check = ("check", self._bundle.finding.check)
        if skip := next((one for one in skips if (one.kind, one.name) == check), None):
            return f"its check was skipped ({skip.reason})"
        if self._when_cut_off is not None and self._kind.replay in ("idle", "drop"):
            return "its requests did not end in time"
        return why_in_vain(case, await self.sent(), self._history, self._trial_began)

    async def sent(self) -> list[RecordedRequest]:
        """The requests of the last trial, the newest first."""
        seconds = clock.now() - self._trial_began
        replies = await self._link.ask(wire.Recall(0, seconds, 0, *_MAX_RECALLED))
        return [f for reply in replies if isinstance(reply, wire.Recalled) for f in reply.requests]

    def _can_fire(self, firing: Firing) -> bool:
        name = firing.choice.name
        reason: str | None = "A bundle does not hold its code."
        if known_fault(name):
            fault = scheduled_fault(firing.choice)
            if fault.is_in_requests:
                return False
            if not (reason := fault.why_unavailable(self.run.reach)):
                return True
        if (note := f"The fault {name} is left out. {reason}") not in self.notes:
            if set(self._wanted.occurrences) == {name} and firing.lethal:
                raise UsageError(f"The finding needs the fault {name}. {reason}")
            self.notes.append(note)
        return False

    async def drive(self) -> RunEnd:
        """Nothing waits for a server that the last trial took down."""
        await self._start_load()
        await self._job(self)
        return RunEnd("completed")

    async def _start_load(self) -> None:
        settings, scenario = self.run.settings, self._scenario
        if (why := await why_protected(self.run.reach)) and not settings.options.allow_disruption:
            raise UsageError(f"A replay could take the server down, and {why}. {ASK_FOR_CONSENT}")
        await find_operator_routes(self.run.reach)
        if not scenario.client.model:
            # The finding may be in one adapter or one of a gateway's models, and not in the first.
            with suppress(UsageError):
                listing = await self.api.get("/v1/models")
                if listing.ok:
                    self.api.model, _ = choose_model(listing, self._bundle.profile.model)
        profile = replace(self._bundle.profile, model=self.api.model)
        endpoint = replace(settings.endpoint, headers=self.api.headers)
        plan = wire.Plan(endpoint, profile, 0, 1, scenario.timeouts, scenario.workloads)
        await self._link.start(replace(plan, plugins=scenario.plugins, is_replay=True))
        self.server_version = await self.api.version()
        self._recorder.record(LoadStarted(clock.now(), profile.model, None, [], [], []))

    async def _resend(self, case: Case, keeps_replies: bool) -> None:
        link, timeouts = self._link, self._scenario.timeouts
        # A request that has lost its token budget might go on for minutes.
        limit = 3 * case.span + 10
        if self._kind.is_timeout:
            limit += 2 * timeouts.first_token_limit
        requests = case.requests
        if self._kind is SCORES_DIFFER:
            # A block that an earlier trial spoiled would stand in for the requests that spoil it.
            salt = secrets.token_hex(8)
            requests = [with_trial_salt(request, salt) for request in requests]
        link.set_pace(1)
        async with anyio.create_task_group() as group:
            for firing in case.faults:
                group.start_soon(self._fire, firing)
            await link.ask(wire.Resend(0, requests, keeps_replies), limit)
        # The supervisor must see for itself which clients a lost server leaves hanging.
        await until(lambda: not self._history.outage or self._history.outage.aftermath)
        has_lived = self._history.is_serving and self._touched == self._history.lifetime
        if self.run.liveness.in_flight and has_lived:
            link.tally()
            self._when_cut_off = self._recorder.evaluator.findings()
        link.set_pace(0, abandon=bool(self.run.liveness.in_flight))
        await until(lambda: not self.run.liveness.in_flight, 5)

    async def _fire(self, firing: Firing) -> None:
        await anyio.sleep(firing.at)
        if self._history.is_serving:
            await self.run.injector.fire_now(firing.choice)

    async def _settle(self) -> None:
        history, liveness, link = self._history, self.run.liveness, self._link
        await anyio.sleep(_LOG_GRACE if self._kind.replay == "log" else _GRACE)
        if history.is_serving and (await self.api.one_token(timeout=2)).ok:
            liveness.token_at = clock.now()
        else:
            liveness.wanted_after = clock.now()

        def is_tallied_and_settled() -> bool:
            link.tally()
            return is_settled(self.run)

        await until(is_tallied_and_settled)
        if self._kind.replay == "idle":
            await self._idle.prove(with_drops=False)

    async def _still_generates(self, before: float) -> bool:
        """A soak proves this with a request of its own, where a trial must use the case's."""
        await anyio.sleep(_ABORT_GRACE)
        await self.api.one_token(timeout=2)
        if await self._running() <= before:
            return False
        with anyio.move_on_after(self._scenario.timeouts.first_token_limit):
            while await self._running():  # noqa: ASYNC110
                await anyio.sleep(_GRACE)
        return True

    async def _running(self) -> float:
        sample = await sample_metrics(self.api)
        return (sample and sample.running) or 0
