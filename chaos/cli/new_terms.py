"""The limits and waivers by which `report` judges a run again."""

from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from chaos.config.baseline import load_baseline
from chaos.config.scenario_file import load_scenario
from chaos.core.sections import convert
from chaos.events import Baseline, RunStarted
from chaos.scenario import Gate, Scenario, Waiver
from chaos.util.errors import UsageError
from chaos.util.plugins import load_plugins


@dataclass
class Terms:
    scenario: Scenario | None
    gate: dict[str, Any]
    waivers: list[Waiver]
    strict: bool | None
    baseline: Baseline | None
    # Those that are loaded.
    plugins: list[str]

    @property
    def are_new(self) -> bool:
        return any((self.scenario, self.gate, self.waivers, self.baseline, self.strict is not None))

    def amend(self, started: RunStarted) -> RunStarted:
        source = self.scenario or started.scenario
        gate, waivers = replace(source.gate, **self.gate), source.waivers + self.waivers
        return replace(
            started,
            scenario=replace(started.scenario, gate=gate, waivers=waivers),
            strict=started.strict if self.strict is None else self.strict,
            baseline=self.baseline or started.baseline,
        )


def read_terms(
    scenario_file: str | None,
    limits: list[str],
    waivers: list[str],
    strict: bool | None,
    baseline: str | None,
    plugins: list[str],
) -> Terms:
    load_plugins(plugins)
    scenario = None if scenario_file is None else load_scenario(scenario_file)
    table = dict(_pair(text, "--gate", "KEY=VALUE") for text in limits)
    gate = convert({key: _typed(value) for key, value in table.items()}, Gate, "--gate")
    return Terms(
        scenario,
        {key: getattr(gate, key) for key in table},
        [Waiver(*_pair(text, "--waive", "SIGNATURE=REASON")) for text in waivers],
        strict,
        None if baseline is None else load_baseline(baseline),
        plugins + (scenario.plugins if scenario else []),
    )


def _pair(text: str, option: str, form: str) -> tuple[str, str]:
    left, _, right = (part.strip() for part in text.partition("="))
    if not (left and right):
        raise UsageError(f"{option}: Write it as {form}, not {text!r}.")
    return left, right


def _typed(value: str) -> object:
    """`none` lifts a limit."""
    try:
        return None if value == "none" else msgspec.json.decode(value, type=int | float | bool)
    except (msgspec.DecodeError, UnicodeError):
        return value
