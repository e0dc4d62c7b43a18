"""The metrics of one server and the load on it.

Every counter starts at zero, or `increase()` would miss its first step. A gauge whose source is
out of sight is left out. No label takes its values from the server's or the model's words, but
for those of `server_info`.
"""

from collections import Counter
from collections.abc import Collection
from itertools import product
from typing import get_args

from chaos import protocol
from chaos.checks.base import CHECKS
from chaos.checks.leaks import LeakCheck
from chaos.evaluate.replica_evaluator import ReplicaEvaluator
from chaos.events import OUTCOMES, SOURCES, OutageKind
from chaos.faults import FAULTS, SocketFault
from chaos.report.meters import UNPLANNED, Meters
from chaos.report.metric_sheet import Sheet
from chaos.state.history import History
from chaos.triage.known import known_causes
from chaos.util import clock
from chaos.util.histogram import Histogram
from chaos.util.text import shorten

_INJECTED = (False, True)
_REQUEST_CHECKS = (*protocol.CHECKS, "requests", "stall", "aftermath", "other")
_RECOVERY_BOUNDS = (0.1, 0.5, 1, 2, 5, 10, 20, 30, 50, 75, 100, 150, 200, 300, 500, 1000)
_RESOURCES = {
    "memory": ("memory_bytes", "Memory of the server's processes."),
    "gpu_memory": ("gpu_memory_bytes", "GPU memory of the server's processes."),
    "descriptors": ("file_descriptors", "Open file descriptors of the server's processes."),
    "sockets": ("sockets", "Open sockets of the server's processes."),
    "threads": ("threads", "Threads of the server's processes."),
    "processes": ("processes", "The server's processes."),
}
# A resource sample is out of date after this many intervals, and this many seconds more.
_STALE_INTERVALS, _STALE_SECONDS = 3, 10


def describe_replica(
    sheet: Sheet, replica: ReplicaEvaluator, meters: Meters, more_faults: Collection[str]
) -> None:
    _load(sheet, replica, meters)
    _losses(sheet, replica, meters)
    _findings(sheet, replica, meters)
    _faults(sheet, replica, meters, more_faults)
    _server(sheet, replica, meters)


def _load(sheet: Sheet, replica: ReplicaEvaluator, meters: Meters) -> None:
    history, totals, recent = replica.history, replica.history.requests, meters.recent_tallies
    workloads = [choice.name for choice in history.scenario.workloads] or [""]
    requests = dict.fromkeys(product(workloads, OUTCOMES), 0) | totals.by_workload
    sheet.counter("requests", "Requests by workload and outcome.", requests, "workload", "outcome")
    sheet.counter("chunks", "Stream events that were checked.", totals.chunks)
    sheet.counter("undelivered", "Arrivals that found no free user.", totals.undelivered)
    sheet.histogram("first_token_seconds", "Time to a stream's first token.", totals.first_token)
    sheet.histogram("inter_token_seconds", "Time between a stream's tokens.", totals.inter_token)
    sheet.gauge("load_expected", "1 while requests should be flowing.", _expects_load(history))
    if history.started.watching:
        return
    sheet.gauge("requests_in_flight", "Open requests.", recent[-1].in_flight if recent else 0)
    for name, what in ("first_token", "to a first token"), ("inter_token", "between tokens"):
        times = Histogram.merged(getattr(tally, name) for tally in recent)
        figures = {percent: times.quantile(percent / 100) for percent in (50, 95, 99)}
        sheet.gauge(f"recent_{name}_seconds", f"Time {what}, of late.", figures, "percentile")
    lag = max((tally.lag for tally in recent), default=None)
    sheet.gauge("schedule_lag_seconds", "The furthest that the load ran behind, of late.", lag)


def _expects_load(history: History) -> bool:
    scenario, elapsed = history.scenario, history.load_seconds
    if not history.workloads or history.ended or history.faults.open:
        return False
    if scenario.duration and elapsed >= scenario.duration:
        return False
    return scenario.stage_kind_at(elapsed) != "idle"


def _losses(sheet: Sheet, replica: ReplicaEvaluator, meters: Meters) -> None:
    history, outage = replica.history, replica.history.outage
    causes = [*(known.name for known in known_causes()), "other", "unknown"]
    deaths = dict.fromkeys(product(causes, _INJECTED), 0) | history.outages.deaths
    sheet.counter("engine_deaths", "Engine deaths.", deaths, "cause", "injected")
    outages = {key: meters.outages[key] for key in product(get_args(OutageKind), _INJECTED)}
    sheet.counter("outages", "Times that the server was lost.", outages, "kind", "injected")
    kinds = {k: history.cancelled_errors[k] for k in ("unplanned", "injected", "cancel_scope")}
    text = "CancelledErrors in the server. Counted only while the log or the probe is observed."
    sheet.counter("cancelled_errors", text, kinds, "kind")
    lies = {injected: meters.false_health[injected] for injected in _INJECTED}
    text = "Times that /health said 200 though the server gave no token."
    sheet.counter("false_health", text, lies, "injected")
    down = {i: outage is not None and bool(outage.injected_by) == i for i in _INJECTED}
    sheet.gauge("server_down", "1 while a server that was up is lost.", down, "injected")
    is_lying = bool(outage and outage.aftermath and outage.aftermath.health_says_ok)
    text = "1 through an outage in which /health said 200."
    sheet.gauge("server_hung_but_healthy", text, is_lying)


def _findings(sheet: Sheet, replica: ReplicaEvaluator, meters: Meters) -> None:
    violations = Counter(dict.fromkeys(_REQUEST_CHECKS, 0))
    for check, count in meters.violations.items():
        violations[check if check in violations else "other"] += count
    sheet.counter("violations", "Requests that broke a check.", violations, "check")
    checks = dict.fromkeys([*_REQUEST_CHECKS, *(check.name for check in CHECKS)])
    findings = dict.fromkeys(product(checks, ("error", "warning", "waived")), 0)
    for finding in replica.findings():
        check = finding.check if finding.check in checks else "other"
        findings[check, "waived" if finding.waived else finding.severity] += 1
    sheet.gauge("findings", "Distinct findings so far.", findings, "check", "severity")


def _faults(sheet: Sheet, replica: ReplicaEvaluator, meters: Meters, more: Collection[str]) -> None:
    history = replica.history
    active = Counter(fault.fault for fault in history.own_open_faults)
    planned = [choice.name for choice in history.scenario.faults]
    fired = {n: history.faults_fired[n] for n in [*planned, *more, *history.faults_fired, *active]}
    for name in fired:  # So that a sum over a fleet counts each once.
        fired[name] -= sum(one.faults_fired[name] for one in history.replicas)
    sheet.counter("faults", "Faults that took effect.", fired, "fault")
    per_request = {fault.name for fault in FAULTS if issubclass(fault, SocketFault)}
    scheduled = [name for name in fired if name not in per_request]
    text = "Scheduled faults that are active."
    sheet.gauge("faults_active", text, {name: active[name] for name in scheduled}, "fault")
    lasted = {name: meters.fault_seconds[name] for name in scheduled}
    sheet.counter("fault_seconds", "How long the faults that are over lasted.", lasted, "fault")
    text = "Time to the next token from a lethal fault, another fault's end or an unplanned loss."
    for name in [*scheduled, UNPLANNED]:
        times = meters.recovery.get(name) or Histogram()
        sheet.within(fault=name).histogram("recovery_seconds", text, times, _RECOVERY_BOUNDS)


def _server(sheet: Sheet, replica: ReplicaEvaluator, meters: Meters) -> None:
    history = replica.history
    if load := history.load:
        about = (history.started.url, load.model, load.server_version or "")
        labels = {tuple(shorten(text, 200) for text in about): 1}
        sheet.gauge("server_info", "Which server this is.", labels, "url", "model", "version")
    seeing = {source: history.sources.sees(source) for source in SOURCES}
    sheet.gauge("observing", "1 while this source of evidence can be read.", seeing, "source")
    sheet.gauge("server_up", "1 while the server produces tokens.", history.is_serving)
    if not history.is_serving:
        return
    up_since = history.up_since or 0
    if (probed := meters.probed) and history.sources.sees("probe") and probed.at >= up_since:
        sheet.gauge("server_tasks", "Live asyncio tasks in the server.", probed.tasks)
        sheet.gauge("server_loop_lag_seconds", "The worst recent event-loop lag.", probed.lag)
    lasts = _STALE_INTERVALS * history.scenario.leaks.interval + _STALE_SECONDS
    if (sample := meters.resources) and sample.at >= max(up_since, clock.now() - lasts):
        for figure, (name, text) in _RESOURCES.items():
            by_role = {role: getattr(used, figure) for role, used in sample.used.items()}
            sheet.gauge(f"server_{name}", text, by_role, "role")
    leaks = replica.check(LeakCheck)
    growing = {(t.figure, t.role): t.shape == "growing" for t in (leaks.current if leaks else ())}
    text = "1 while this figure grows steadily in the server's present lifetime."
    sheet.gauge("server_growing", text, growing, "figure", "role")
