from collections.abc import Iterator

from chaos.checks.base import Check, provoked_by
from chaos.checks.history import History
from chaos.checks.outages import Outage
from chaos.durations import format_duration
from chaos.events import Event, Silence, Tally
from chaos.text import shorten
from chaos.triage.incidents import signature

_TO_SEE_DEATHS = "Pass --server-log, --pid, or --direct-url with vLLM's own /metrics behind it."


class Deaths(Check):
    name = "engine-death"
    summary = "The server does not die, hang or stop unless a fault makes it."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._suspicion: str | None = None

    def observe(self, event: Event) -> None:
        history = self.history
        if isinstance(event, Silence) and not history.fault_at(event.at):
            silence = f"The server gave no token for {format_duration(event.seconds)}"
            self._suspicion = self._suspicion or silence
            if event.is_slow_start and event.seconds >= history.scenario.timeouts.stall:
                advice = "vLLM compiles some kernels on first use. Warm it up before it gets users."
                summary = f"{silence} soon after it started, and then went on."
                self.report("slow-start", "warning", summary, advice=advice)
        elif isinstance(event, Tally) and event.lost >= max(2, event.in_flight / 2):
            self._suspicion = self._suspicion or f"{event.lost} requests were lost at once"

    def doubts(self) -> Iterator[str]:
        if self._suspicion and not self.history.sees_deaths:
            yield f"{self._suspicion}, and a restart could not be ruled out. {_TO_SEE_DEATHS}"

    def why_skipped(self) -> str | None:
        is_blind = self.history.load is not None and not self.history.sees_deaths
        return f"A gateway could hide a death. {_TO_SEE_DEATHS}" if is_blind else None

    def observe_outage(self, outage: Outage) -> None:
        if outage.injected_by:
            return
        evidence = ["\n".join(sign.detail for sign in outage.signs.values())]
        evidence += [sign.incident.excerpt for sign in outage.signs.values() if sign.incident]
        name, summary = self._describe(outage)
        stacks = outage.aftermath.stacks if outage.aftermath else None
        self.report(
            provoked_by(name, outage.during),
            "warning" if outage.kind == "unreachable" else "error",
            summary,
            evidence=evidence,
            advice=outage.cause.advice if outage.cause else stacks,
        )

    def _describe(self, outage: Outage) -> tuple[str, str]:
        when = " on its first request" if outage.on_first_request else ""
        if outage.kind == "hang":
            healthy = outage.aftermath and outage.aftermath.health_says_ok
            return "hang", f"The server hung{when}{' while /health said 200' if healthy else ''}."
        if outage.kind == "stop":
            return "server-stopped", "The server shut down though no fault asked it to."
        if outage.kind == "unreachable":
            return "unreachable", "The server could not be reached, but nothing shows that it died."
        if cause := outage.cause:
            message = shorten(cause.message.partition("\n")[0], 200)
            place = f" (at {cause.frame})" if cause.frame else ""
            logged = outage.logged_incident
            name = (
                logged.signature
                if logged and logged.root_cause
                else signature("engine_death", cause)
            )
            return name, f"The engine died{when}: {cause.type}: {message}{place}"
        why = (
            "Its log holds no cause."
            if "log" in self.history.sight
            else ("Pass --server-log FILE to learn the cause.")
        )
        return "engine_death:unknown-cause", f"The engine died{when}. {why}"
