"""What keeps a finding from showing, on a server that may still have it."""

from chaos.checks import CHECKS
from chaos.core.findings import FindingKind
from chaos.core.recorded_request import RecordedRequest
from chaos.repro.case import Case, body_of
from chaos.state.history import History
from chaos.state.symptoms import SHED
from chaos.store.bundle import Bundle
from chaos.workloads import WORKLOADS

_TO_SEE = {
    "log": "the server's log. Pass --server-log FILE.",
    "probe": "the probe's figures. Launch the server after --.",
    "metrics": "/metrics. If a gateway hides them, pass --direct-url.",
    "process": "how the server exits. Launch it after --.",
}


def why_unknown(bundle: Bundle) -> str | None:
    """If the check that made the finding is not at hand."""
    check, workloads = bundle.finding.check, {kind.name for kind in WORKLOADS}
    is_known = bundle.finding.declared.is_declared or any(kind.name == check for kind in CHECKS)
    # A workload's own check goes by any name.
    owners = {request.workload for request in bundle.flights if request.is_offender}
    if is_known or (owners and owners <= workloads):
        return None
    return f"The check {check} is a plugin's. Pass --plugin FILE, as the soak did."


def why_blind(
    kind: FindingKind, history: History, has_metrics: bool, is_launched: bool
) -> str | None:
    in_sight = {source: status.seeing for source, status in history.sources.status.items()}
    in_sight |= {"metrics": has_metrics, "process": is_launched}
    if kind.needs and not any(in_sight.get(source) for source in kind.needs):
        return f"This finding shows in {_TO_SEE[kind.needs[0]]}"
    return None


def why_in_vain(
    case: Case, sent: list[RecordedRequest], history: History, since: float
) -> str | None:
    """Why a trial that did not show the finding says nothing about a fix."""
    if any(outage.began >= since and not outage.injected_by for outage in history.outages):
        return "the server was lost in another way"
    for window in history.faults.windows:
        if window.missed and window.fired.at >= since:
            return f"the fault {window.fired.fault} found nothing to strike"
    if any(firing.lethal for firing in case.faults):
        return None
    offenders = {one.name for one in case.requests if one.is_offender}
    if any(one.name in offenders and one.symptom == "end-of-run" for one in sent):
        return "the request that it is about did not end in time"
    if any(_met_no_store(one, case, sent) for one in case.requests if one.is_offender):
        return "the server did not have the stored Response that it is about"
    watched = offenders or {one.name for one in case.requests}
    # A request that failed in another way may not have come as far as ours, unless it did then.
    then = {one.name: set(one.symptoms) for one in case.requests if one.name in watched}
    spoiled = [
        one
        for one in sent
        if one.name in watched
        and (one.evidence or one.symptom == SHED)
        and not {one.symptom, *one.symptoms} <= then[one.name]
    ]
    if spoiled and 2 * len(spoiled) >= len(watched):
        return f"a request that matters ended in {spoiled[0].symptom}"
    return None


def _met_no_store(request: RecordedRequest, case: Case, sent: list[RecordedRequest]) -> bool:
    first = next(one for one in case.requests if one.session == request.session)
    is_owed = bool(request.previous_id) and body_of(first).get("store") is not False
    return is_owed and all(one.symptom == "invited" for one in sent if one.name == request.name)
