from collections.abc import Iterator
from functools import partial

from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Event, Outage, ServerStall, Tally
from chaos.triage.incidents import detail_of
from chaos.util.durations import format_duration
from chaos.util.text import shorten

_TO_SEE_DEATHS = "Pass --server-log, --pid, or --direct-url with vLLM's own /metrics behind it."

UNKNOWN_CAUSE = ("unknown-cause",)
_WITHOUT_A_CAUSE = (
    "Look for a kill from outside, such as the OOM killer's in dmesg or the pod's events. "
    "Then replay the bundle to see whether its requests kill the server."
)

_loss = partial(FindingKind, check="engine-death", replay="outage", loses_server=True)
DEATH = _loss(
    "engine_death",
    "error",
    "The engine died, and no fault caused it.",
    "Every open request fails, and the server is down until it has restarted.",
    "Read the root cause, then shrink the bundle to the requests that kill it.",
    covered_by="unplanned_deaths",
)
DEATH_AFTER_RESTART = _loss(
    "engine_death:after-restart",
    "error",
    "A restarted server died on its first request.",
    "The server starts but cannot serve, so one crash becomes a crash loop.",
    "Read the end of server.log. Look for what the last one left: GPU memory, or a damaged cache.",
    covered_by="unplanned_deaths",
)
HANG = _loss(
    "hang",
    "error",
    "The server stopped producing tokens for everyone.",
    "Its processes live, so no supervisor restarts it, and users wait until they time out.",
    "See where it is stuck with py-spy. If that is installed, the run folder has stacks-N.txt.",
    is_timeout=True,
)
ENGINE_HANG = _loss(
    "hang:one-engine",
    "error",
    "One data-parallel engine stopped producing tokens while the others went on.",
    "Some users wait until they time out, while /health and most requests show a sound server.",
    "See where that rank is stuck with py-spy. Probe /health_generate, which asks every rank.",
    is_timeout=True,
)
STOPPED = _loss(
    "server-stopped",
    "error",
    "The server shut down though no fault asked it to.",
    "Something sent it a signal to stop, such as an eviction, a rollout or a failed probe.",
    "Read the events of its supervisor or pod at that time.",
)
UNREACHABLE = FindingKind(
    "unreachable",
    "warning",
    "The server could not be reached, but nothing shows that it died.",
    "The network or a gateway probably broke for a while. The requests it cost are excused.",
    "Check the path to the server. With --server-log or --pid, a death would show as one.",
    replay="never",
)
SLOW_START = FindingKind(
    "slow-start",
    "warning",
    "The server was silent for long soon after it started, and then went on.",
    "The first users after each restart wait that long, and may time out.",
    "vLLM compiles some kernels on first use. Warm it up before it gets users.",
    replay="never",
)


class Deaths(Check):
    name = "engine-death"
    summary = "The server does not die, hang or stop unless a fault makes it."

    _suspicion: str | None = None
    _emulator_limit: str | None = None

    def observe(self, event: Event) -> None:
        history = self.history
        if isinstance(event, ServerStall) and not history.faults.at(event.at):
            silence = f"The server gave no token for {format_duration(event.seconds)}"
            self._suspicion = self._suspicion or silence
            if event.is_slow_start and event.seconds >= history.scenario.timeouts.stall:
                summary = f"{silence} soon after it started, and then went on."
                self.report_finding(SLOW_START, summary)
        elif isinstance(event, Tally) and event.connection_failures >= max(2, event.in_flight / 2):
            lost = f"{event.connection_failures} requests were lost at once"
            self._suspicion = self._suspicion or lost

    def doubts(self) -> Iterator[str]:
        if limit := self._emulator_limit:
            yield f"The engine stopped at a limit of the emulator, not a defect of vLLM: {limit}"
        if self._suspicion and not self.history.sources.show_deaths:
            yield f"{self._suspicion}, and a restart could not be ruled out. {_TO_SEE_DEATHS}"

    def why_skipped(self) -> str | None:
        is_blind = self.history.load is not None and not self.history.sources.show_deaths
        return f"A gateway could hide a death. {_TO_SEE_DEATHS}" if is_blind else None

    def observe_outage(self, outage: Outage) -> None:
        if outage.cause and outage.cause.is_emulator_limit:
            self._emulator_limit = shorten(outage.cause.message.partition("\n")[0], 300)
            return
        if outage.injected_by or (outage.is_of_router and outage.kind != "unreachable"):
            return
        evidence = ["\n".join(sign.detail for sign in outage.signs.values())]
        evidence += [sign.incident.excerpt for sign in outage.signs.values() if sign.incident]
        kind, detail, summary = self._describe(outage)
        advice = outage.aftermath.stacks if outage.aftermath else None
        if detail == UNKNOWN_CAUSE:
            advice = _WITHOUT_A_CAUSE
        self.report_finding(
            kind,
            summary,
            detail=detail,
            during=outage.during,
            evidence=evidence,
            advice=outage.cause.advice if outage.cause else advice,
        )

    def _describe(self, outage: Outage) -> tuple[FindingKind, tuple[str, ...], str]:
        when = " on its first request" if outage.on_first_request else ""
        if outage.kind == "hang" and (ranks := outage.signs["hang"].engines):
            summary = f"Data-parallel engine {', '.join(ranks)} hung while the others went on."
            return ENGINE_HANG, (), summary
        if outage.kind == "hang":
            healthy = outage.aftermath and outage.aftermath.health_says_ok
            return HANG, (), f"The server hung{when}{' while /health said 200' if healthy else ''}."
        if outage.kind == "stop":
            return STOPPED, (), STOPPED.title
        if outage.kind == "unreachable":
            return UNREACHABLE, (), UNREACHABLE.title
        if cause := outage.cause:
            message = shorten(cause.message.partition("\n")[0], 200)
            place = f" (at {cause.frame})" if cause.frame else ""
            logged = outage.logged_incident
            detail = logged.detail if logged and logged.root_cause else detail_of(cause)
            return DEATH, detail, f"The engine died{when}: {cause.type}: {message}{place}"
        has_log = "log" in self.history.sources.status
        why = "Its log holds no cause." if has_log else "Pass --server-log FILE to learn the cause."
        return DEATH, UNKNOWN_CAUSE, f"The engine died{when}. {why}"
