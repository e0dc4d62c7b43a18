"""Reads and validates scenario files."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from chaos.errors import UsageError, did_you_mean
from chaos.faults import FAULTS
from chaos.plugins import load_plugins
from chaos.registry import Registry
from chaos.scenario import FaultChoice, Scenario, WorkloadChoice
from chaos.sections import convert, unknown_key
from chaos.workloads import WORKLOADS

BUILT_IN = Path(__file__).parent.parent / "scenarios"
LARGEST_FILE = 1024 * 1024
DEEPEST_NESTING = 32


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def is_built_in(name: str) -> bool:
    return name in built_in_names() and not Path(name).is_file()


def load_scenario(name: str) -> Scenario:
    """`name` is a file or a built-in scenario."""
    path = BUILT_IN / f"{name}.toml" if is_built_in(name) else Path(name)
    if not path.exists():
        hint = did_you_mean(name, built_in_names() + [str(p) for p in path.parent.glob("*.toml")])
        raise UsageError(f"There is no scenario file or built-in scenario {name!r}. {hint}")
    try:
        return _scenario_from(_read_table(path), path.resolve().parent)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _read_table(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise UsageError("The file is larger than the limit of 1 MB.")
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
        table = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise UsageError(f"{error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UsageError(f"Line {line} is not UTF-8. Save the file as UTF-8.") from None
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise UsageError(
            f'Not valid TOML: {error}. Text and durations need quotes: "90s".'
        ) from None
    require_shallow(table)
    return table


def require_shallow(value: object, depth: int = 0) -> None:
    if depth > DEEPEST_NESTING:
        raise _too_deep()
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            require_shallow(item, depth + 1)


def _too_deep() -> UsageError:
    return UsageError(f"It nests deeper than the limit of {DEEPEST_NESTING} levels.")


def _scenario_from(table: dict[str, Any], folder: Path) -> Scenario:
    workloads, faults = table.pop("workloads", {}), table.pop("faults", [])
    scenario = convert(table, Scenario)
    plugins = [str(folder / Path(plugin).expanduser()) for plugin in scenario.plugins]
    load_plugins(plugins)
    if not isinstance(workloads, dict):
        raise UsageError("workloads: Write a [workloads] table of weights, such as chat = 3.")
    if not isinstance(faults, list) or not all(isinstance(entry, dict) for entry in faults):
        raise UsageError("faults: Write a [[faults]] table, in double brackets, for each fault.")
    ca_file = scenario.client.ca_file and str(folder / Path(scenario.client.ca_file).expanduser())
    return replace(
        scenario,
        plugins=plugins,
        client=replace(scenario.client, ca_file=ca_file),
        workloads=[_workload(name, entry, folder) for name, entry in workloads.items()],
        faults=[_fault(entry, f"faults[{index}]") for index, entry in enumerate(faults)],
    )


def _workload(name: str, entry: object, folder: Path) -> WorkloadChoice:
    table = {**entry, "name": name} if isinstance(entry, dict) else {"name": name, "weight": entry}
    if isinstance(file := table.get("file"), str):
        table["file"] = str(folder / Path(file).expanduser())
    where = f"workloads.{name}"
    return convert(_with_options(table, WorkloadChoice, WORKLOADS, where), WorkloadChoice, where)


def _fault(entry: dict[str, Any], where: str) -> FaultChoice:
    if not isinstance(entry.get("name"), str):
        raise UsageError(f'{where}.name: This key is required, as in name = "kill-engine".')
    if not isinstance(entry.get("at", []), list):
        entry["at"] = [entry["at"]]
    choice = convert(_with_options(entry, FaultChoice, FAULTS, where), FaultChoice, where)
    try:
        FAULTS[choice.name](choice)
    except UsageError as error:
        raise UsageError(f"{where} ({choice.name}): {error}") from None
    return choice


def _with_options(
    table: dict[str, Any],
    choice: type[WorkloadChoice | FaultChoice],
    registry: Registry[Any],
    where: str,
) -> dict[str, Any]:
    """Moves the keys that are the workload's or fault's own under `options`."""
    try:
        kind = registry[table["name"]].Options
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    common = tuple(key for key in choice.__struct_fields__ if key != "options")
    options = {key: value for key, value in table.items() if key not in common}
    for key in options.keys() - set(kind.__struct_fields__):
        raise unknown_key(key, common + kind.__struct_fields__, where)
    convert(options, kind, where)
    return {key: table[key] for key in common if key in table} | {"options": options}
