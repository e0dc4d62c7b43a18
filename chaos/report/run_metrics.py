"""The metrics of a run as a whole. docs/metrics.md lists them."""

import re
import time
from collections.abc import Collection

import psutil
from prometheus_client.core import Metric

from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.verdict import EXIT_STATUS
from chaos.events import RunStarted
from chaos.report.meters import RunMeters
from chaos.report.metric_sheet import Sheet
from chaos.report.replica_metrics import describe_replica

_DATED = re.compile(r"\d{8}-\d{6}")


def run_name(folder_name: str, started: RunStarted) -> str:
    """Sorts by time, differs between runs that reuse a folder, and needs no quoting in PromQL."""
    name = re.sub(r"[^\w-]+", "-", folder_name, flags=re.ASCII)[:60]
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(started.at))
    return name if _DATED.match(name) else f"{stamp}-{name}"


def metrics_of(
    evaluator: Evaluator, meters: RunMeters, folder_name: str, more_faults: Collection[str] = ()
) -> list[Metric]:
    """`more_faults` may fire though the scenario lacks them."""
    histories = evaluator.histories
    started = histories[0].started
    sheet = Sheet(run=run_name(folder_name, started) if histories[0].has_started else "")
    if histories[0].has_started:
        mode = "watch" if started.watching else "preflight" if started.preflight else "soak"
        seed = "" if started.watching else started.scenario.seed
        about = {(mode, started.scenario_name, seed, started.version): 1}
        sheet.gauge("run_info", "What this run is.", about, "mode", "scenario", "seed", "version")
        sheet.gauge("run_start_time_seconds", "When the run began.", started.at)
        sheet.gauge("run_planned_seconds", "Time under load to reach.", started.scenario.duration)
    loaded_for = max(history.load_seconds for history in histories)
    sheet.gauge("run_load_seconds", "Time under load so far.", loaded_for)
    has_ended = all(history.ended for history in histories)
    sheet.gauge("run_ended", "1 once the run is over and its verdict is final.", has_ended)
    if not started.watching:
        earned = evaluator.verdict().verdict
        results = {result: result == earned for result in EXIT_STATUS}
        sheet.gauge("verdict", "1 for the verdict earned so far.", results, "verdict")
        _load_processes(sheet, meters)
    sheet.counter("conductor_cpu_seconds", "CPU time of the controller.", time.process_time())
    controller = psutil.Process()
    sheet.gauge("conductor_start_time_seconds", "When it started.", controller.create_time())
    resident = controller.memory_info().rss
    sheet.gauge("conductor_memory_bytes", "Resident memory of the controller.", resident)
    for number, replica in enumerate(evaluator.replicas):
        describe_replica(sheet.within(replica=str(number)), replica, meters[number], more_faults)
    return sheet.families()


def _load_processes(sheet: Sheet, meters: RunMeters) -> None:
    """The same ones serve every replica."""
    used = sum(one.load_cpu_seconds for one in meters.values())
    sheet.counter("load_cpu_seconds", "CPU time of the load's processes.", used)
    efforts = [tally.effort for tally in meters[0].recent_tallies]
    sheet.gauge("load_workers", "Load processes.", efforts[-1].workers if efforts else 0)
    busiest = max((effort.busiest for effort in efforts), default=None)
    sheet.gauge("load_busiest_cpu_ratio", "The most of a core that one took, of late.", busiest)
