"""Lays the command line's options over a scenario."""

import json
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from chaos.config.scenario_file import require_shallow
from chaos.core.options import OPTIONS, Option, Options, is_given
from chaos.core.sections import convert
from chaos.faults import FAULTS
from chaos.scenario import Duration, FaultChoice, Scenario, Waiver, WorkloadChoice
from chaos.util.errors import UsageError
from chaos.util.registry import Registry
from chaos.workloads import WORKLOADS
from chaos.workloads.own import Own
from chaos.workloads.own_store import records_of


def override(scenario: Scenario, default: Scenario, options: Options) -> Scenario:
    """`default` fills in what neither the scenario nor the options say."""
    has_own_mix = options.workloads is not None or (options.scenario and scenario.workloads)
    if options.locustfile_mix and not has_own_mix:
        mix = _weighted(scenario.workloads, options.locustfile_mix)
        scenario = replace(scenario, workloads=mix)
    if options.prompts is not None:
        mix = _with_prompts(scenario.workloads or default.workloads, options)
        scenario = replace(scenario, workloads=mix)
    for row in overriding(options):
        scenario = _set(scenario, row.key, row, getattr(options, row.name))
    if options.prompts is not None and all(one.name != Own.name for one in scenario.workloads):
        raise UsageError(f"--prompts is for the workload {Own.name}. Add it to --workloads.")
    # Locust runs until it is stopped, unless it or a named scenario gives a time.
    open_ended = options.from_locust and not (options.duration or options.scenario)
    staged = sum(stage.duration for stage in scenario.stages)
    duration = scenario.duration or (Duration(staged) if staged else default.duration)
    return replace(
        scenario,
        duration=None if open_ended else duration,
        users=scenario.users if scenario.users or scenario.rate else default.users,
        seed=secrets.randbelow(10**9) if scenario.seed is None else scenario.seed,
        workloads=scenario.workloads or default.workloads,
    )


def overriding(options: Options) -> list[Option]:
    """The given options that stand for a key of the scenario."""
    return [row for row in OPTIONS.values() if row.key and is_given(getattr(options, row.name))]


def _set(section: Any, path: str, row: Option, value: object) -> Any:
    key, _, rest = path.partition(".")
    if rest:
        value = _set(getattr(section, key), rest, row, value)
    elif merge := _MERGES.get(row.key):
        value = merge(getattr(section, key), value)
    else:
        try:
            value = getattr(convert({key: value}, type(section)), key)
        except UsageError as error:
            raise UsageError(f"{row.flag}{str(error).removeprefix(key)}") from None
    return replace(section, **{key: value})


def split_pair(text: str, option: str, form: str) -> tuple[str, str]:
    left, _, right = (part.strip() for part in text.partition("="))
    if not (left and right):
        raise UsageError(f"{option}: Write it as {form}, not {text!r}.")
    return left, right


def with_waivers(written: list[Waiver], texts: list[str]) -> list[Waiver]:
    given = (Waiver(*split_pair(text, "--waive", "SIGNATURE=REASON")) for text in texts)
    # A resumed run is given its waivers again.
    return written + [waiver for waiver in given if waiver not in written]


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise UsageError("--header: Write it as 'Name: value'.")
    return name.strip(), value.strip()


def _extra_body(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
        require_shallow(fields)
        return msgspec.convert(fields, dict[str, Any])
    except (ValueError, RecursionError, msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"--extra-body must be a JSON object: {error}") from None


def _listed(text: str, registry: Registry[Any]) -> list[str]:
    names = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    if not names:
        choices = ", ".join(entry.name for entry in registry)
        raise UsageError(f"--{registry.kind}s is empty. Choose from: {choices}.")
    return names


def _workloads(written: list[WorkloadChoice], listed: str) -> list[WorkloadChoice]:
    entries = (entry.partition("=") for entry in _listed(listed, WORKLOADS))
    weights = {name.strip(): _number(text) if equals else None for name, equals, text in entries}
    return _weighted(written, weights)


def _weighted(written: list[WorkloadChoice], weights: dict[str, Any]) -> list[WorkloadChoice]:
    known = {choice.name: choice for choice in written}
    choices = []
    for name, weight in weights.items():
        choice = known.get(name) or WorkloadChoice(WORKLOADS[name].name)
        convert(choice.options, WORKLOADS[name].Options, f"--workloads {name}")
        weight = choice.weight if weight is None else weight
        table = {"name": name, "weight": weight, "options": choice.options}
        choices.append(convert(table, WorkloadChoice, f"--workloads {name}"))
    return choices


def _with_prompts(written: list[WorkloadChoice], options: Options) -> list[WorkloadChoice]:
    """They are the whole load, or half of the mix that the user named, or as that mix says."""
    assert options.prompts is not None
    records_of(options.prompts)
    file = {"file": str(Path(options.prompts).absolute())}
    if any(one.name == Own.name for one in written):
        return [
            replace(one, options=one.options | file) if one.name == Own.name else one
            for one in written
        ]
    others = written if options.scenario or options.workloads or options.locustfile_mix else []
    weight = 1 if options.workloads else sum(one.weight for one in others) or 1
    return [*others, WorkloadChoice(Own.name, weight, file)]


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _faults(written: list[FaultChoice], listed: str) -> list[FaultChoice]:
    """A fault that the scenario has keeps its schedule there."""
    choices = []
    for name in [] if listed.strip() == "none" else _listed(listed, FAULTS):
        planned = [choice for choice in written if choice.name == name]
        choices += planned or [FaultChoice(FAULTS[name].name)]
    return choices


# The keys whose option has a spelling of its own, and builds on what the scenario says.
_MERGES: dict[str, Callable[[Any, Any], object]] = {
    "workloads": _workloads,
    "faults": _faults,
    "waivers": with_waivers,
    "plugins": lambda written, files: written + [str(Path(file).resolve()) for file in files],
    "client.headers": lambda written, lines: written | dict(map(_header, lines)),
    "client.extra_body": lambda written, text: written | _extra_body(text),
}
