from chaos.checks.base import Check
from chaos.checks.coverage import was_tried
from chaos.events import Event, RunEnded, Skipped


class Regressions(Check):
    name = "regression"
    summary = "A workload that did its job in the baseline still does."

    def observe(self, event: Event) -> None:
        history = self.history
        if isinstance(event, Skipped) and event.kind == "workload" and event.is_unsupported:
            self._compare(event.name, f"the server no longer supports it. {event.reason}")
        elif isinstance(event, RunEnded) and history.load:
            for name in history.load.workloads:
                if was_tried(history, name) and not history.exercised[name]:
                    self._compare(name, f"not once in {history.sent_by(name):,} requests now.")

    def _compare(self, workload: str, now: str) -> None:
        baseline = self.history.started and self.history.started.baseline
        if baseline and baseline.workloads.get(workload):
            summary = f"The workload {workload} did its job in the baseline, and {now}"
            self.report(f"regression:workload:{workload}", "error", summary)
