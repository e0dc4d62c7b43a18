from chaos.checks.base import Check, provoked_by
from chaos.checks.outages import Outage
from chaos.text import shorten
from chaos.triage.incidents import signature


class Deaths(Check):
    name = "engine-death"
    summary = "The server does not die, hang or stop unless a fault makes it."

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
