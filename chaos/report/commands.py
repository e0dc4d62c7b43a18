"""The commands that a report offers for seeing a finding again."""

import os
import shlex
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from string import ascii_letters, digits, punctuation
from typing import Any

from msgspec.structs import asdict

from chaos.core.options import OPTIONS, Option, Options, is_given, taken_by
from chaos.events import RunStarted
from chaos.report.words import one_line

_PLAIN = set(ascii_letters + digits + punctuation) - set("\\'")


def soak_words(options: Options, server_command: list[str]) -> list[str]:
    """The arguments of `vllm-chaos soak` that these options amount to, without private values."""
    given = asdict(options)
    if options.locustfile_mix and not (options.workloads or options.scenario):
        mix = options.locustfile_mix.items()
        given["workloads"] = ",".join(f"{name}={weight:g}" for name, weight in mix)
    # A folder may be named like a built-in scenario.
    name = options.scenario
    words = [_anywhere(name) if os.path.isfile(name) else name] if name else []  # noqa: PTH113
    for values in given, *map(asdict, options.more_servers):
        for row in OPTIONS.values():
            if "soak" in row.repeated_by:
                words += _words(row, values.get(row.name))
    if server_command:
        program, *arguments = server_command
        words += ["--", _anywhere(program) if "/" in program else program, *arguments]
    return words


def _anywhere(path: str) -> str:
    """So that the command works from any folder. A name that is no path here stays as it is."""
    return str(Path(path).absolute()) if os.path.exists(path) else path  # noqa: PTH110


def _words(row: Option, given: Any) -> Iterator[str]:
    for value in filter(is_given, given if isinstance(given, list | dict) else [given]):
        yield row.flag
        if row.kind is not bool:
            yield _anywhere(value) if row.is_path else (row.redact or str)(value)


def soak_command(started: RunStarted) -> str:
    """The run again, with its seed."""
    options, command = split_off_command(
        started.soak_words or [started.scenario_name, *_target(started)]
    )
    seed = [] if started.scenario.seed is None else ["--seed", str(started.scenario.seed)]
    return _joined(["vllm-chaos", "soak", *options, *seed, *command])


def replay_command(started: RunStarted, bundle: Path, command: str = "replay") -> str:
    """`shrink` takes the same options."""
    typed, _ = split_off_command(started.soak_words)
    words = [str(bundle)]
    for row in taken_by("replay"):
        if "replay" not in row.repeated_by or row.name == "url":
            continue
        if row.key and not (row.is_path and row.flag in typed and not row.is_repeatable):
            # It may have come from a scenario file, which `replay` does not take.
            words += _words(row, attrgetter(row.key)(started.scenario))
        elif row.flag in typed:
            # A replica's own come first.
            words += typed[typed.index(row.flag) :][: 1 if row.kind is bool else 2]
    return _joined(["vllm-chaos", command, *words, *_target(started)])


def _target(started: RunStarted) -> list[str]:
    """A launched server as the user named it, since its port and its simulator were ours."""
    url = ["--url", started.url]
    if not started.server_command:
        return url
    typed, command = split_off_command(started.soak_words)
    if not (command or started.simulator):
        command = ["--", *started.server_command]
    return url * ("--url" in typed) + command


def split_off_command(words: list[str]) -> tuple[list[str], list[str]]:
    """Our own options, and the server's command with its `--`."""
    cut = words.index("--") if "--" in words else len(words)
    return words[:cut], words[cut:]


def _joined(words: list[str]) -> str:
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """What a report would escape or fold onto one line goes in bash's $'...', to survive that."""
    if one_line(word) == word:
        return shlex.quote(word)
    raw = word.encode(errors="backslashreplace")
    return "$'" + "".join(chr(b) if chr(b) in _PLAIN else f"\\x{b:02x}" for b in raw) + "'"
