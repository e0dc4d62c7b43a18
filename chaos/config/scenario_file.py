"""Reads and validates scenario files."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from chaos.core.sections import convert, unknown_key
from chaos.faults import FAULTS
from chaos.scenario import FaultChoice, Fleet, Scenario, Section, WorkloadChoice
from chaos.util.errors import UsageError, did_you_mean
from chaos.util.plugins import load_plugins
from chaos.util.registry import Registry
from chaos.util.text import read_text
from chaos.workloads import WORKLOADS

BUILT_IN = Path(__file__).parent.parent / "scenarios"
DEFAULT_SCENARIO = "default"
LARGEST_FILE = 1024 * 1024
DEEPEST_NESTING = 32
LONGEST_CHAIN = 8
# tomllib takes quadratic time and memory over a dotted key, so a long one is refused unparsed.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}){{{DEEPEST_NESTING + 1}}}", re.M)


SomeSection = TypeVar("SomeSection", bound=Section)


class WrittenScenario(NamedTuple):
    scenario: Scenario
    # The workloads and faults that only a built-in scenario names, as in "fault kill-api".
    built_in_parts: set[str]


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def is_built_in(name: str) -> bool:
    return name in built_in_names() and not Path(name).is_file()


def load_scenario(name: str) -> Scenario:
    """`name` is a file or a built-in scenario."""
    return read_scenario(name).scenario


def read_scenario(name: str, extended_by: tuple[Path, ...] = ()) -> WrittenScenario:
    if extended_by:
        # So that a release.toml can extend the built-in of its name.
        is_ours = name in built_in_names()
        file = _beside(extended_by[-1].parent, name, "extends")
    else:
        is_ours, file = is_built_in(name), name
    path = BUILT_IN / f"{name}.toml" if is_ours else Path(file)
    # Unlike Path's methods, these answer False for a name that the system refuses.
    if not os.path.exists(path):  # noqa: PTH110
        nearby = path.parent.glob("*.toml") if os.path.isdir(path.parent) else ()  # noqa: PTH112
        hint = did_you_mean(name, [*built_in_names(), *map(str, nearby)])
        raise UsageError(f"There is no scenario file or built-in scenario {name!r}. {hint}")
    try:
        return _with_base(_read_table(path), (*extended_by, path.resolve()), is_ours)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _with_base(table: dict[str, Any], files: tuple[Path, ...], is_ours: bool) -> WrittenScenario:
    """`files` ends with the one that `table` is from."""
    if files[-1] in files[:-1]:
        raise UsageError("It extends itself.")
    if len(files) > LONGEST_CHAIN:
        raise UsageError(f"More than {LONGEST_CHAIN} scenarios extend one another.")
    name = table.pop("extends", None)
    if name is not None and not (name and isinstance(name, str)):
        raise UsageError('extends: Name one scenario or file, as in extends = "release".')
    # First, since its plugins may add what this one names.
    base = read_scenario(name, files) if name else None
    own = _scenario_from(dict(table), files[-1].parent)
    if base is None:
        return WrittenScenario(own, parts_of(own) if is_ours else set())
    return WrittenScenario(
        _laid_over(base.scenario, own, table), base.built_in_parts - parts_of(own)
    )


def parts_of(scenario: Scenario) -> set[str]:
    workloads = {f"workload {choice.name}" for choice in scenario.workloads}
    return workloads | {f"fault {choice.name}" for choice in scenario.faults}


def _laid_over(base: SomeSection, own: SomeSection, table: dict[str, Any]) -> SomeSection:
    """Lists add to the base's, so that naming one fault does not silently drop all the others."""
    changes = {}
    for key, written in table.items():
        old, new = getattr(base, key), getattr(own, key)
        if isinstance(new, Section):
            new = _laid_over(old, new, written)
        elif isinstance(new, dict):
            new = old | new
        elif new and key in ("workloads", "faults"):
            new = [one for one in old if all(one.name != other.name for other in new)] + new
        elif new and key in ("waivers", "plugins"):
            new = old + new
        changes[key] = new
    return replace(base, **changes)


def _read_table(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path, LARGEST_FILE)
        if "\0" in text:
            raise UsageError("It is not UTF-8 text. Save the file as UTF-8.")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if _LONG_KEY.search(text):
            raise _too_deep()
        table = tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"{error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"Line {line} is not UTF-8. Save the file as UTF-8.") from None
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise UsageError(
            f"Not valid TOML: {error}. {_toml_fix(str(error), text)}".strip()
        ) from None
    if not table:
        raise UsageError("It holds no settings. `vllm-chaos init` writes an example.")
    require_shallow(table)
    return table


def _toml_fix(problem: str, text: str) -> str:
    number = re.search(r"at line (\d+)", problem)
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    if line.startswith("```"):
        return "Remove the lines of backticks."
    if odd := re.search(r"[^\S \t]|[\u200b\ufeff]", line):
        return f"The line holds an invisible character (U+{ord(odd[0]):04X}). Type it again."
    if problem.startswith(("Invalid value", "Expected newline")):
        return 'Text and durations need straight quotes, as in "90s"; true and false need none.'
    if problem.startswith(("Cannot overwrite", "Cannot declare")):
        return "Write each key once, and each fault under its own [[faults]]."
    if problem.startswith(("Unescaped", "Invalid hex")):
        return "Put text that holds a backslash in 'single quotes'."
    return "Write each setting as key = value." if problem.startswith("Expected '='") else ""


def _beside(folder: Path, file: str, where: str) -> str:
    """A scenario's paths are relative to the scenario."""
    if not file.isprintable():
        raise UsageError(f"{where}: Put a path that holds a backslash in 'single quotes'.")
    return str(folder / os.path.expanduser(file))  # noqa: PTH111  (Path's raises for ~nobody)


def _program_beside(folder: Path, argv: list[str], where: str) -> list[str]:
    """A name without a slash is looked up on PATH, as a shell would."""
    return [_beside(folder, argv[0], where), *argv[1:]] if argv and "/" in argv[0] else argv


def require_shallow(value: object, depth: int = 0, limit: int = DEEPEST_NESTING) -> None:
    if depth > limit:
        raise _too_deep()
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            require_shallow(item, depth + 1, limit)


def _too_deep() -> UsageError:
    return UsageError(f"It nests deeper than the limit of {DEEPEST_NESTING} levels.")


def _scenario_from(table: dict[str, Any], folder: Path) -> Scenario:
    workloads, faults = table.pop("workloads", {}), table.pop("faults", [])
    scenario = convert(table, Scenario)
    plugins = [_beside(folder, plugin, "plugins") for plugin in scenario.plugins]
    load_plugins(plugins)
    if not isinstance(workloads, dict):
        raise UsageError("workloads: Write a [workloads] table of weights, such as chat = 3.")
    if not isinstance(faults, list) or not all(isinstance(entry, dict) for entry in faults):
        raise UsageError("faults: Write a [[faults]] table, in double brackets, for each fault.")
    files = {
        key: _beside(folder, file, f"client.{key}")
        for key in ("ca_file", "api_key_file")
        if (file := getattr(scenario.client, key))
    }
    return replace(
        scenario,
        plugins=plugins,
        on_exit=_program_beside(folder, scenario.on_exit, "on_exit"),
        client=replace(scenario.client, **files),
        fleet=_fleet(scenario.fleet, folder),
        workloads=[_workload(name, entry, folder) for name, entry in workloads.items()],
        faults=[_fault(entry, f"faults[{index}]", folder) for index, entry in enumerate(faults)],
    )


def _fleet(fleet: Fleet, folder: Path) -> Fleet:
    commands = {
        key: _program_beside(folder, getattr(fleet, key), f"fleet.{key}")
        for key in ("router", "take_out", "put_back")
    }
    servers = [
        replace(one, command=_program_beside(folder, one.command, "fleet.servers"))
        for one in fleet.servers
    ]
    return replace(fleet, servers=servers, **commands)


def _workload(name: str, entry: object, folder: Path) -> WorkloadChoice:
    where = f"workloads.{name}"
    if name in Scenario.__struct_fields__ and all(name != known.name for known in WORKLOADS):
        raise unknown_key(name, (), "workloads")
    table = {**entry, "name": name} if isinstance(entry, dict) else {"name": name, "weight": entry}
    if isinstance(file := table.get("file"), str):
        table["file"] = _beside(folder, file, f"{where}.file")
    return convert(_with_options(table, WorkloadChoice, WORKLOADS, where), WorkloadChoice, where)


def _fault(entry: dict[str, Any], where: str, folder: Path) -> FaultChoice:
    if not isinstance(entry.get("name"), str):
        raise UsageError(f'{where}.name: This key is required, as in name = "kill-engine".')
    if not isinstance(entry.get("at", []), list):
        entry["at"] = [entry["at"]]
    if isinstance(file := entry.get("file"), str):
        entry["file"] = _beside(folder, file, f"{where}.file")
    choice = convert(_with_options(entry, FaultChoice, FAULTS, where), FaultChoice, where)
    for key in choice.options.keys() & FAULTS[choice.name].commands:
        choice.options[key] = _program_beside(folder, choice.options[key], f"{where}.{key}")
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
    for key in options:
        if key not in kind.__struct_fields__:
            raise unknown_key(key, common + kind.__struct_fields__, where)
    convert(options, kind, where)
    return {key: table[key] for key in common if key in table} | {"options": options}
