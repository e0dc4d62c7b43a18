"""The whole comparison, which is also what `--json` prints."""

from collections.abc import Iterator, Sequence
from math import log
from pathlib import PurePath
from typing import Any, Literal

import msgspec
from msgspec import Struct

from chaos.evaluate.strength import CONFIDENCE
from chaos.evaluate.verdict import Result, Verdict
from chaos.events import Simulator
from chaos.report.compare import figures
from chaos.report.compare.change import Change
from chaos.report.compare.findings import FindingChange, finding_changes
from chaos.report.compare.logprobs import LogprobChanges, compare_logprobs, logprob_changes
from chaos.report.compare.side import Side
from chaos.report.compare.speed import HEADLINES, recovery_changes, speed_changes
from chaos.scenario import Duration, Waiver, to_plain
from chaos.util.durations import format_duration
from chaos.util.text import shorten

Conclusion = Literal["regression", "no regression", "inconclusive"]
EXIT_STATUS: dict[Conclusion, int] = {"no regression": 0, "regression": 1, "inconclusive": 3}
RESULTS: dict[Conclusion, Result] = {
    "no regression": "pass",
    "regression": "fail",
    "inconclusive": "inconclusive",
}
# Under another load or simulator, another speed says nothing about the server.
_DECIDE_SPEED = ("users", "rate", "stages", "workloads", "servers", "simulator")

# Whole checks rest on these.
_SOURCES = {"log": "the server's log", "metrics": "/metrics", "process": "the server's processes"}


class Run(Struct):
    run: str
    verdict: Result
    scenario: str
    model: str | None
    server_version: str | None
    simulator: Simulator | None
    requests: int
    load_seconds: float
    # A defect of one request in this many, or more, shows at 95% confidence.
    shows_one_in: int


class Comparison(Struct, kw_only=True):
    format: int = 1
    result: Conclusion
    old: Run
    new: Run
    warnings: list[str]
    findings: list[FindingChange]
    changes: list[Change]
    logprobs: LogprobChanges
    # Both runs asked for them, and only one server could run them.
    unshared_workloads: list[str] = []
    # The warnings that leave it inconclusive, whatever the findings and figures say.
    doubts: list[str] = []


def compare_runs(
    old: Side, new: Side, tolerance: float, strict: bool, waivers: Sequence[Waiver] = ()
) -> Comparison:
    """`tolerance` is the share by which speed and recovery may worsen."""
    differences = dict(_differences(_settings(old), _settings(new)))
    unshared = _unshared_workloads(old, new)
    chosen = differences.keys() - {f"workloads.{name}" for name in unshared}
    same_load = not any(key.partition(".")[0] in _DECIDE_SPEED for key in chosen)
    warnings = [f"The runs differ in {key}: {how}." for key, how in differences.items()]
    if not same_load:
        warnings.append("The load differs, so throughput and latency are shown but not judged.")
    speeds = list(speed_changes(old, new, tolerance, decides=same_load))
    if same_load and unshared:
        for speed in speeds:
            speed.suspect |= speed.regression
            speed.regression, speed.detectable, speed.is_provisional = False, None, True
    doubts = list(_doubts(old.verdict, new.verdict, speeds if same_load else []))
    warnings += [*(f"The old run: {doubt}" for doubt in old.verdict.all_doubts), *doubts]
    if new.verdict.features and not old.verdict.features:
        warnings.append("The old run does not list its features, so a lost one would not show.")
    findings = finding_changes(old, new, strict, waivers)
    warnings += [
        f"The waiver {waiver.signature} matches no finding of these runs."
        for waiver in waivers
        if not any(change.is_covered_by(waiver) for change in findings)
    ]
    logprobs = compare_logprobs(old, new)
    changes = [
        *figures.rate_changes(old, new),
        *speeds,
        *recovery_changes(old, new, tolerance),
        *figures.slope_changes(old, new),
        *figures.answer_changes(old.verdict, new.verdict, new.started.scenario.waivers),
        *logprob_changes(logprobs, new),
    ]
    return Comparison(
        result=conclude(findings, changes, doubts),
        old=_run(old),
        new=_run(new),
        warnings=warnings,
        findings=findings,
        changes=changes,
        logprobs=logprobs,
        unshared_workloads=unshared,
        doubts=doubts,
    )


def _unshared_workloads(old: Side, new: Side) -> list[str]:
    before, after = ({one.name for one in side.started.scenario.workloads} for side in (old, new))
    ran_once = old.verdict.workloads.keys() ^ new.verdict.workloads.keys()
    were_asked = all(side.verdict.model or side.lost_workloads for side in (old, new))
    return sorted(ran_once & before & after) if were_asked else []


def conclude(findings: list[FindingChange], changes: list[Change], doubts: list[str]) -> Conclusion:
    if any(f.regression for f in findings) or any(c.regression for c in changes):
        return "regression"
    is_undecided = any(f.undecided for f in findings) or any(c.suspect for c in changes)
    if is_undecided or doubts or is_speed_unsettled(changes):
        return "inconclusive"
    return "no regression"


def is_speed_unsettled(changes: list[Change]) -> bool:
    """A workload that only one server ran can hide a loss, however good the figures look."""
    headlines = (change for change in changes if change.name in HEADLINES)
    return any(one.is_provisional and one.direction != "unknown" for one in headlines)


def _doubts(old: Verdict, new: Verdict, speeds: list[Change]) -> Iterator[str]:
    # They count behind a fail too: a run that was cut short may have more wrong than it found.
    yield from (f"The new run: {doubt}" for doubt in new.all_doubts)
    for source, words in _SOURCES.items():
        if source in old.observed and source not in new.observed:
            yield f"Only the old run could see {words}, so the new one may have missed defects."
    unjudged = {
        HEADLINES[one.name]: None
        for one in speeds
        if one.name in HEADLINES and one.direction == "unknown" and (one.old or one.new)
    }
    if not old.strength.requests:
        yield "The old run served no request."
    elif unjudged and any(run.doubts or run.totals.unplanned_deaths for run in (old, new)):
        yield (
            f"A loss in {' or '.join(unjudged)} would not show, since one of the servers worked "
            "for too little of its run."
        )
    elif speeds and not any(one.difference for one in speeds):
        yield (
            "Speed was not measured, since a run had too little time without faults. Run for "
            "longer, or with fewer --faults."
        )


def _run(side: Side) -> Run:
    verdict = side.verdict
    return Run(
        side.name,
        verdict.verdict,
        verdict.scenario,
        verdict.model,
        verdict.server_version,
        verdict.simulator,
        verdict.totals.requests,
        verdict.load_seconds,
        int(verdict.strength.requests / -log(1 - CONFIDENCE)),
    )


def _settings(side: Side) -> dict[str, Any]:
    scenario, verdict = side.started.scenario, side.verdict
    settings: dict[str, Any] = msgspec.to_builtins(scenario, enc_hook=_as_written)
    for key in "description", "seed", "on_exit":
        del settings[key]
    # Those that ran: a server may lack what one of them needs.
    ran = (w for w in settings["workloads"] if w["name"] in verdict.workloads or not verdict.model)
    settings["workloads"] = {workload.pop("name"): workload for workload in ran}
    for workload in settings["workloads"].values():
        if isinstance(file := workload["options"].get("file"), str):
            workload["options"]["file"] = PurePath(file).name
    faults, settings["faults"] = settings["faults"], {}
    for fault in faults:
        name = fault.pop("name")
        again = sum(known.partition("#")[0] == name for known in settings["faults"])
        settings["faults"][f"{name}#{again + 1}" if again else name] = fault
    return settings | {
        "plugins": sorted(PurePath(file).name for file in scenario.plugins),
        "waivers": sorted(waiver.signature for waiver in scenario.waivers),
        "model": verdict.model,
        "simulator": verdict.simulator and verdict.simulator.title,
        "servers": max(1, len(verdict.replicas)),
        "strict": side.started.strict,
        # Without the log, the same death has another signature.
        "what was observed": sorted(verdict.observed),
    }


def _as_written(value: object) -> object:
    return format_duration(value) if isinstance(value, Duration) else to_plain(value)


def _differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif isinstance(old, dict) or isinstance(new, dict):
        yield key, f"only in the {'new' if old is None else 'old'} run"
    elif old != new:
        before, after = (shorten(msgspec.json.encode(value).decode(), 100) for value in (old, new))
        yield key, f"{before} before, {after} now"
