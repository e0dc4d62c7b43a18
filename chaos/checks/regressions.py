from chaos.checks.base import Check
from chaos.checks.coverage import was_tried
from chaos.core.findings import FindingKind
from chaos.events import Event, LoadStarted, RunEnded, Skipped
from chaos.state.history import History

WORKLOAD_LOST = FindingKind(
    "regression:workload",
    "error",
    "A workload that did its job in the baseline no longer does.",
    "A feature that users had, such as tool calls, is gone or never takes effect.",
    "Compare the server's flags, parsers and chat template with those of the baseline.",
    replay="never",
    is_gate_limit=True,
)
FEATURE_LOST = FindingKind(
    "regression:feature",
    "error",
    "The server refuses a kind of request that it served in the baseline.",
    "Clients that use that field or endpoint now get an error.",
    "Compare the server's flags and release notes with those of the baseline.",
    replay="never",
    is_gate_limit=True,
)


def _no_longer(skip: Skipped) -> str:
    return f"the server no longer supports it. {skip.reason}"


def idle_workloads(history: History) -> dict[str, str]:
    """Those that were tried enough and never did their job, each with the words for that."""
    return {
        name: f"not once in {history.requests.sent_by(name):,} requests now."
        for name in history.workloads
        if was_tried(history, name) and not history.requests.exercised[name]
    }


def lost_workloads(history: History) -> dict[str, str]:
    """The same, with those that the server does not support."""
    skips = (skip for skip in history.skipped if skip.kind == "workload" and skip.is_unsupported)
    return {skip.name: _no_longer(skip) for skip in skips} | idle_workloads(history)


class Regressions(Check):
    name = "regression"
    summary = "A workload or feature that worked in the baseline still does."

    def observe(self, event: Event) -> None:
        history = self.history
        if isinstance(event, Skipped) and event.kind == "workload" and event.is_unsupported:
            self._compare(event.name, _no_longer(event))
        elif isinstance(event, LoadStarted) and (baseline := history.started.baseline):
            for name, lack in event.lacks.items():
                if lack.is_refused and name in baseline.features:
                    summary = f"The feature {name} worked in the baseline, and is refused now."
                    self.report_finding(FEATURE_LOST, f"{summary} {lack.reason}", detail=name)
        elif isinstance(event, RunEnded):
            for name, now in idle_workloads(history).items():
                self._compare(name, now)

    def _compare(self, workload: str, now: str) -> None:
        baseline = self.history.started.baseline
        if baseline and baseline.workloads.get(workload):
            summary = f"The workload {workload} did its job in the baseline, and {now}"
            self.report_finding(WORKLOAD_LOST, summary, detail=workload)
