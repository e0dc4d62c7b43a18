from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from chaos.checks.base import Check
from chaos.core.findings import FindingKind, signature_of
from chaos.events import Event, FeatureTrial, LoadStarted, RunEnded, Skipped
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
    "The server refuses a kind or size of request that it served in the baseline.",
    "Clients that use that field or endpoint now get an error.",
    "Compare the server's flags and release notes with those of the baseline.",
    replay="never",
    is_gate_limit=True,
)
# A model may decline a tool many times before it calls one.
ENOUGH_TRIES = 40


def was_tried(history: History, workload: str) -> bool:
    """Whether it got enough answers or errors to have done its job."""
    ended = (
        history.requests.by_workload[workload, outcome] for outcome in ("ok", "rejected", "failed")
    )
    return sum(ended) >= ENOUGH_TRIES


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


def accepted_losses(history: History) -> list[str]:
    """Unsupported workloads that a waiver names in full. A pattern may be meant for others."""
    waived = {waiver.signature for waiver in history.scenario.waivers}
    lacking = (one.name for one in history.skipped if one.kind == "workload" and one.is_unsupported)
    return [name for name in lacking if signature_of(WORKLOAD_LOST.name, [name]) in waived]


def working_features(histories: Iterable[History]) -> dict[str, int]:
    """Those that worked on every server that was tried for them, each with its lowest limit."""
    limits: dict[str, int] = {}
    for load in (history.load for history in histories if history.load):
        for name, trial in load.trials.items():
            limit = trial.limit if trial.outcome == "works" else 0
            limits[name] = min(limit, limits.get(name, limit))
    return {name: limit for name, limit in sorted(limits.items()) if limit}


class LostFeature(NamedTuple):
    name: str
    title: str
    summary: str
    # If not, the model's one answer may be to blame.
    is_certain: bool


def lost_features(
    had: Mapping[str, int], trials: Mapping[str, FeatureTrial]
) -> Iterator[LostFeature]:
    for name, trial in trials.items():
        if name not in had:
            continue
        if trial.outcome != "works":
            summary = f"The feature {name} worked before. Now: {trial.outcome}. {trial.reason}"
            is_refused = trial.outcome == "refused"
            title = f"The feature {name} {'is now refused' if is_refused else 'may be gone'}."
            yield LostFeature(name, title, summary, is_refused)
        elif trial.limit < had[name]:
            summary = f"The limit {name} was {had[name]:,} before, and is {trial.limit:,} now."
            yield LostFeature(name, f"The limit {name} is lower.", summary, True)


class Regressions(Check):
    name = "regression"
    summary = "A workload or feature that worked in the baseline still does."

    def observe(self, event: Event) -> None:
        history = self.history
        if isinstance(event, Skipped) and event.kind == "workload" and event.is_unsupported:
            self._compare(event.name, _no_longer(event))
        elif isinstance(event, LoadStarted) and (baseline := history.started.baseline):
            for lost in lost_features(baseline.features, event.trials):
                if lost.is_certain:
                    self.report_finding(FEATURE_LOST, lost.summary, detail=lost.name)
        elif isinstance(event, RunEnded):
            for name, now in idle_workloads(history).items():
                self._compare(name, now)

    def _compare(self, workload: str, now: str) -> None:
        baseline = self.history.started.baseline
        if baseline and baseline.workloads.get(workload):
            summary = f"The workload {workload} did its job in the baseline, and {now}"
            self.report_finding(WORKLOAD_LOST, summary, detail=workload)
