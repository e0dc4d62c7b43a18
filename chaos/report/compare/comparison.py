"""The whole comparison, which is also what `--json` prints."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, Literal

import msgspec
from msgspec import Struct

from chaos.evaluate.verdict import Result
from chaos.events import Simulator
from chaos.report.compare import figures
from chaos.report.compare.answers import answer_changes
from chaos.report.compare.course import Side
from chaos.report.compare.findings import Fate, fates
from chaos.scenario import Duration, to_plain
from chaos.util.durations import format_duration
from chaos.util.text import shorten

Outcome = Literal["regression", "no regression", "inconclusive"]
EXIT_STATUS: dict[Outcome, int] = {"no regression": 0, "regression": 1, "inconclusive": 3}
# Under another load or simulator, another speed says nothing about the server.
_LOAD = ("users", "rate", "stages", "workloads", "servers", "simulator")


class Run(Struct):
    run: str
    verdict: Result
    scenario: str
    model: str | None
    server_version: str | None
    simulator: Simulator | None
    requests: int
    load_seconds: float


class Comparison(Struct, kw_only=True):
    format: int = 1
    result: Outcome
    old: Run
    new: Run
    warnings: list[str]
    findings: list[Fate]
    changes: list[figures.Change]


def compare_runs(old: Side, new: Side, tolerance: float, strict: bool) -> Comparison:
    """`tolerance` is the share by which speed and recovery may worsen."""
    differences = dict(_differences(_settings(old), _settings(new)))
    same_load = not any(key.partition(".")[0] in _LOAD for key in differences)
    warnings = [f"The runs differ in {key}: {how}." for key, how in differences.items()]
    if not same_load:
        warnings.append("The load differs, so throughput and latency are shown but not judged.")
    for side in old, new:
        summaries = {finding.summary for finding in side.verdict.findings}
        warnings += [f"{side.name}: {r}" for r in side.verdict.reasons if r not in summaries]
    findings = fates(old, new, strict)
    changes = [
        *figures.rate_changes(old, new),
        *figures.speed_changes(old, new, tolerance, decides=same_load),
        *figures.recovery_changes(old, new, tolerance),
        *figures.slope_changes(old, new),
        *answer_changes(old.verdict, new.verdict),
    ]
    is_undecided = any(fate.undecided for fate in findings) or any(c.suspect for c in changes)
    result: Outcome = "no regression"
    if any(fate.regression for fate in findings) or any(change.regression for change in changes):
        result = "regression"
    elif is_undecided or _has_doubts(new) or not old.verdict.strength.requests:
        result = "inconclusive"
    return Comparison(
        result=result,
        old=_run(old),
        new=_run(new),
        warnings=warnings,
        findings=findings,
        changes=changes,
    )


def _has_doubts(side: Side) -> bool:
    """Also behind a fail: a run that was cut short may have more wrong than it found."""
    summaries = {finding.summary for finding in side.verdict.findings}
    return not summaries.issuperset(side.verdict.reasons)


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
