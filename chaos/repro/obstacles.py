"""What keeps a finding from showing, on a server that may still have it."""

from chaos.checks import CHECKS
from chaos.checks.history import History
from chaos.checks.symptoms import SHED
from chaos.flights import Flight
from chaos.protocol.violations import CHECKS as STREAM_CHECKS
from chaos.repro.case import Case
from chaos.repro.likeness import FROM_THE_LOG
from chaos.run.bundle import Bundle
from chaos.workloads import WORKLOADS

_OF_THE_PROCESS = ("aftermath:exit-status-0", "aftermath:orphans")


def why_unknown(bundle: Bundle) -> str | None:
    """If the check that made the finding is not at hand."""
    check, workloads = bundle.finding.check, {kind.name for kind in WORKLOADS}
    is_known = check in (*STREAM_CHECKS, "stall") or any(kind.name == check for kind in CHECKS)
    # A workload's own check goes by any name.
    owners = {flight.workload for flight in bundle.flights if flight.is_offender}
    if is_known or (owners and owners <= workloads):
        return None
    return f"The check {check} is a plugin's. Pass --plugin FILE, as the soak did."


def why_blind(signature: str, history: History, has_metrics: bool, is_launched: bool) -> str | None:
    log = history.sight.get("log")
    if signature.startswith(FROM_THE_LOG) and not (log and log.seeing):
        return "This finding shows in the server's log. Pass --server-log FILE."
    if signature.startswith("abort:") and not has_metrics:
        return "This finding shows in /metrics. If a gateway hides them, pass --direct-url."
    if signature.startswith(_OF_THE_PROCESS) and not is_launched:
        return "This finding shows in how the server exits. Launch it after --."
    return None


def why_in_vain(case: Case, sent: list[Flight], history: History, since: float) -> str | None:
    """Why a trial that did not show the finding says nothing about a fix."""
    if any(outage.began >= since and not outage.injected_by for outage in history.outages):
        return "the server was lost in another way"
    for window in history.fault_windows:
        if window.missed and window.fired.at >= since:
            return f"the fault {window.fired.fault} found nothing to strike"
    if any(firing.lethal for firing in case.faults):
        return None
    offenders = {one.name for one in case.flights if one.is_offender}
    if any(one.name in offenders and one.symptom == "end-of-run" for one in sent):
        return "the request that it is about did not end in time"
    watched = offenders or {one.name for one in case.flights}
    # A request that failed in another way may not have come as far as ours.
    spoiled = [f for f in sent if f.name in watched and (f.evidence or f.symptom == SHED)]
    if spoiled and 2 * len(spoiled) >= len(watched):
        return f"a request that matters ended in {spoiled[0].symptom}"
    return None
