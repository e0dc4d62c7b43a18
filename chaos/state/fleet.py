"""What the faults and outages of a fleet's replicas mean for its router and its requests.

A router does not say which replica had a request. So a request that suffers what a struck replica
would do to it is taken to have been there, unless its own times show that it was not.
"""

from msgspec.structs import replace

from chaos.events import FaultEnded, FaultFired, Harm, Outage
from chaos.state.fault_windows import GRACE
from chaos.state.history import History
from chaos.state.request_kinds import NO_FAILOVER, REQUESTS_LOST
from chaos.state.symptoms import Symptom, failure, left_hanging
from chaos.util.durations import format_duration
from chaos.wire import Attempt

# Keeps the fault numbers of one replica apart from another's.
_FAULTS_A_REPLICA = 2**32


def as_the_router_sees(event: FaultFired | FaultEnded, replica: History) -> FaultFired | FaultEnded:
    """With a spare, the fleet must go on serving, so the fault excuses nothing by itself."""
    event = _renumbered(event)
    if isinstance(event, FaultFired) and replica.has_spare:
        return replace(event, lethal=False, excuses=[])
    return event


def as_a_partner_sees(event: FaultFired | FaultEnded) -> FaultFired | FaultEnded:
    """A decode server may log errors when a prefill server is struck, and the other way round."""
    event = _renumbered(event)
    if isinstance(event, FaultFired):
        return replace(event, lethal=False, excuses=["error"] if event.excuses else [])
    return event


def _renumbered(event: FaultFired | FaultEnded) -> FaultFired | FaultEnded:
    return replace(event, number=event.number + event.replica * _FAULTS_A_REPLICA)


def explain_by_replicas(router: History, attempt: Attempt, symptom: Symptom) -> Symptom | None:
    """The symptom as a replica's fault or outage accounts for it."""
    explainers = _by_fault, _by_unplanned_loss
    found = (one(replica, attempt, symptom) for one in explainers for replica in router.replicas)
    return next(filter(None, found), None)


def _by_fault(replica: History, attempt: Attempt, symptom: Symptom) -> Symptom | None:
    harms: set[Harm | None] = {symptom.harm, *symptom.possible_harms}
    for window in reversed(replica.faults.windows):
        fault = window.fired
        if window.missed or fault.number >= _FAULTS_A_REPLICA:
            continue
        if not fault.lethal:
            if window.excuses(attempt, harms):
                return Symptom("excused", fault.fault)
        elif window.covers(attempt.ended, attempt.started):
            if fault.orderly and not fault.excuses:
                return _lost(symptom, fault)
            outage = next((one for one in replica.outages if one.injected_by is fault), None)
            is_its_harm = window.excuses(attempt, harms)
            excused = Symptom("excused", fault.fault) if is_its_harm else None
            if found := _on_lost_replica(replica, attempt, symptom, outage, excused):
                return found
    return None


def _lost(symptom: Symptom, fault: FaultFired) -> Symptom | None:
    if symptom.is_self_made or symptom.outcome != "failed":
        return None
    summary = f"A request was lost in the restart. {symptom.summary}"
    lost = failure(REQUESTS_LOST, summary, harm=symptom.harm)
    return lost._replace(during=fault.fault)


def _by_unplanned_loss(replica: History, attempt: Attempt, symptom: Symptom) -> Symptom | None:
    outage = replica.outages.at(attempt.ended)
    if outage is None or outage.injected_by or outage.kind in (None, "unreachable"):
        return None
    # No summary, since the replica's outage is the one finding.
    is_its_harm = symptom.harm != "stall" or outage.kind == "hang"
    failed = Symptom("failed", "outage") if is_its_harm else None
    return _on_lost_replica(replica, attempt, symptom, outage, failed)


def _on_lost_replica(
    replica: History,
    attempt: Attempt,
    symptom: Symptom,
    outage: Outage | None,
    explained: Symptom | None,
) -> Symptom | None:
    """`explained` is what it counts as if it was there, unless the loss can't do that to it."""
    if outage is None or "hang" in outage.signs or not replica.has_spare:
        # It still takes requests, or the router has nowhere else to send them.
        return explained
    scenario, is_draining = replica.scenario, outage.kind == "stop" or "stop" in outage.signs
    if attempt.started > outage.began + scenario.fleet.failover:
        if symptom.harm != "unreachable" or symptom.is_self_made:
            return None
        late = format_duration(round(attempt.started - outage.began))
        summary = f"{late} after {replica.label} was lost: {symptom.summary}"
        return failure(NO_FAILOVER, summary, harm="unreachable")._replace(during=outage.fault)
    has_later_tokens = attempt.chunks > 1 and attempt.last_progress > outage.began + GRACE
    if has_later_tokens and not (is_draining or attempt.was_slowed):
        return None
    if explained or symptom.outcome != "failed":
        return explained
    return left_hanging(attempt, symptom, outage, scenario.timeouts.stall)
