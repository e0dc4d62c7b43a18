"""Lays the command line's options over a scenario."""

import json
import secrets
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from chaos.config.scenario_file import require_shallow
from chaos.errors import UsageError
from chaos.faults import FAULTS
from chaos.options import Options
from chaos.registry import Registry
from chaos.scenario import Duration, FaultChoice, Scenario, WorkloadChoice
from chaos.sections import convert
from chaos.workloads import WORKLOADS

Section = TypeVar("Section", bound=Struct)


def override(scenario: Scenario, default: Scenario, options: Options) -> Scenario:
    """`default` fills in what neither the scenario nor the options say."""
    scenario = _set(scenario, options, duration="duration", users="users", rate="rate", seed="seed")
    timeouts = _set(
        scenario.timeouts,
        options,
        connect="connect_timeout",
        stall="stall_timeout",
        first_token="first_token_timeout",
        startup="startup_timeout",
    )
    client = _set(
        scenario.client,
        options,
        model="model",
        api_key_env="api_key_env",
        api_key_file="api_key_file",
        ca_file="ca_file",
    )
    client = replace(
        client,
        insecure=client.insecure or options.insecure,
        headers=client.headers | dict(map(_header, options.header)),
        extra_body=client.extra_body | _extra_body(options.extra_body),
    )
    random_weights = scenario.server.random_weights or options.random_weights
    # Locust runs until it is stopped, unless it or a named scenario gives a time.
    open_ended = options.from_locust and not (options.duration or options.scenario)
    staged = sum(stage.duration for stage in scenario.stages)
    duration = scenario.duration or (Duration(staged) if staged else default.duration)
    return replace(
        scenario,
        duration=None if open_ended else duration,
        users=scenario.users if scenario.users or scenario.rate else default.users,
        seed=secrets.randbelow(10**9) if scenario.seed is None else scenario.seed,
        plugins=scenario.plugins + [str(Path(file).resolve()) for file in options.plugin],
        gate=replace(scenario.gate, fail_fast=scenario.gate.fail_fast or options.fail_fast),
        timeouts=timeouts,
        client=client,
        server=replace(scenario.server, random_weights=random_weights),
        workloads=_workloads(scenario, options) or default.workloads,
        faults=_faults(scenario, options.faults),
    )


def _set(section: Section, options: Options, **sources: str) -> Section:
    for key, option in sources.items():
        if (value := getattr(options, option)) is not None:
            try:
                typed = getattr(convert({key: value}, type(section)), key)
            except UsageError as error:
                problem = str(error).removeprefix(key)
                raise UsageError(f"--{option.replace('_', '-')}{problem}") from None
            section = replace(section, **{key: typed})
    return section


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise UsageError("--header: Write it as 'Name: value'.")
    return name.strip(), value.strip()


def _extra_body(text: str | None) -> dict[str, Any]:
    try:
        fields = json.loads("{}" if text is None else text)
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


def _workloads(scenario: Scenario, options: Options) -> list[WorkloadChoice]:
    weights: dict[str, Any] = dict(options.locustfile_mix)
    if options.workloads is not None:
        entries = (entry.partition("=") for entry in _listed(options.workloads, WORKLOADS))
        weights = {
            name.strip(): _number(text) if equals else None for name, equals, text in entries
        }
    elif not weights or (options.scenario and scenario.workloads):
        return scenario.workloads
    known = {choice.name: choice for choice in scenario.workloads}
    choices = []
    for name, weight in weights.items():
        choice = known.get(name) or WorkloadChoice(WORKLOADS[name].name)
        convert(choice.options, WORKLOADS[name].Options, f"--workloads {name}")
        weight = choice.weight if weight is None else weight
        table = {"name": name, "weight": weight, "options": choice.options}
        choices.append(convert(table, WorkloadChoice, f"--workloads {name}"))
    return choices


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _faults(scenario: Scenario, listed: str | None) -> list[FaultChoice]:
    """A fault that the scenario has keeps its schedule there."""
    if listed is None:
        return scenario.faults
    choices = []
    for name in [] if listed.strip() == "none" else _listed(listed, FAULTS):
        planned = [choice for choice in scenario.faults if choice.name == name]
        choices += planned or [FaultChoice(FAULTS[name].name)]
    return choices
