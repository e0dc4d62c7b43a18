from collections.abc import Iterator

from chaos.checks.base import Check
from chaos.checks.coverage import FEW
from chaos.core.findings import FindingKind
from chaos.events import DecodeWaited, Event, NotRejoined, Outage
from chaos.state.fault_windows import GRACE
from chaos.util.durations import format_duration

STOPPED_SERVING = FindingKind(
    "fleet:stopped-serving",
    "error",
    "The fleet stopped serving: no request through its router got a token.",
    "Every user is cut off, though the loss of one replica should cost only that one's requests.",
    "See which replicas were up at that time. If any was, read the router's log.",
    replay="never",
    loses_server=True,
)
NOT_REJOINED = FindingKind(
    "fleet:not-rejoined",
    "error",
    "A replica came back, but the router sent it no more requests.",
    "Each restart leaves the fleet smaller, until it has no replica left.",
    "Check the router's health checks, and whether it looks a replica's address up again.",
    replay="never",
)
DECODE_WAITS = FindingKind(
    "fleet:decode-waits-for-prefill",
    "error",
    "A decode server gave neither a token nor an error while its prefill server was frozen.",
    "Users wait for their own timeout, and nothing tells the router to try another server.",
    "Give the router a request timeout, and restart a prefill server whose /health is silent.",
    replay="never",
)
# Of an even share of the requests: in any run, and for a replica that got only a few.
_LEAST_SHARE, _LEAST_SHARE_OF_FEW = 0.05, 0.25


class FleetCheck(Check):
    name = "fleet"
    summary = "A fleet serves while one replica is lost, and its router gives each replica work."

    def observe(self, event: Event) -> None:
        if isinstance(event, NotRejoined):
            summary = f"It got no request for {format_duration(event.waited)} after it came back."
            self.report_finding(NOT_REJOINED, summary)
        elif isinstance(event, DecodeWaited):
            health = ", while its /health said 200" if event.health_says_ok else ""
            waited = format_duration(round(event.seconds))
            summary = f"The decode server gave no token and no error for {waited}{health}."
            self.report_finding(DECODE_WAITS, summary, during=event.fault)

    def observe_outage(self, outage: Outage) -> None:
        replicas = self.history.replicas
        if not replicas or outage.injected_by or outage.kind == "unreachable":
            return
        losses = {one: one.outages.at(outage.began + GRACE) for one in replicas}
        # With no spare, that replica's own finding says it all.
        if any(lost and not one.has_spare for one, lost in losses.items()):
            return
        down = ", ".join(one.label for one, lost in losses.items() if lost)
        summary = "No request through the router got a token while "
        summary += f"{down} was down." if down else "no replica was known to be down."
        evidence = ["\n".join(sign.detail for sign in outage.signs.values())]
        self.report_finding(STOPPED_SERVING, summary, during=outage.during, evidence=evidence)

    def doubts(self) -> Iterator[str]:
        history, router = self.history, self.history.router
        if not (router and history.ended and history.load):
            return
        even_share = router.total("ok") / len(router.replicas)
        # The load goes on while it restarts, which may be most of a short run.
        share_up = 1 - history.outages.down_seconds / max(1, history.now - history.load.at)
        few = min(FEW, _LEAST_SHARE_OF_FEW * even_share)
        enough = max(1, few, _LEAST_SHARE * even_share * share_up)
        if "metrics" not in history.sources.ever_seen:
            yield "It has no /metrics, so nothing shows that the router sent it any request."
        elif history.routed < enough:
            yield (
                f"It got {history.routed} of the {router.total():,} requests, so it was not "
                "tested. Check that the router knows it, and does not pin a client to one replica."
            )
