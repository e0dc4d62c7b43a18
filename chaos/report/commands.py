"""The commands that a report offers for seeing a finding again."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from chaos.events import RunStarted
from chaos.options import Options
from chaos.text import REDACTED

# They are not options, or belong to that one run.
_LEFT_OUT = {"scenario", "server_command", "locustfile_mix", "from_locust", "more_servers"}
_LEFT_OUT |= {"seed", "out", "resume", "on_exit"}


def soak_words(options: Options, server_command: list[str]) -> list[str]:
    """The arguments of `vllm-chaos soak` that these options amount to, without header values."""
    given = msgspec.to_builtins(options)
    given["header"] = [f"{header.partition(':')[0]}: {REDACTED}" for header in options.header]
    if options.locustfile_mix and not (options.workloads or options.scenario):
        mix = options.locustfile_mix.items()
        given["workloads"] = ",".join(f"{name}={weight:g}" for name, weight in mix)
    words = [options.scenario] if options.scenario else []
    for table in given, *given.get("more_servers", ()):
        words += _flags(table)
    return [*words, "--", *server_command] if server_command else words


def _flags(table: Mapping[str, Any]) -> Iterator[str]:
    for name, given in table.items():
        for value in () if name in _LEFT_OUT else given if isinstance(given, list) else [given]:
            yield f"--{name.replace('_', '-')}"
            if value is not True:
                yield str(value)


def soak_command(started: RunStarted) -> str:
    """The run again, with its seed."""
    words = started.soak_words or [started.scenario_name, *_target(started)]
    cut = words.index("--") if "--" in words else len(words)
    seed = [] if started.scenario.seed is None else ["--seed", str(started.scenario.seed)]
    return shlex.join(["vllm-chaos", "soak", *words[:cut], *seed, *words[cut:]])


def replay_command(started: RunStarted, bundle: Path) -> str:
    return shlex.join(["vllm-chaos", "replay", str(bundle), *_target(started)])


def _target(started: RunStarted) -> list[str]:
    """A launched server as the user named it, since its port and its stand-in were ours."""
    words = started.soak_words
    cut = words.index("--") if "--" in words else len(words)
    launch = ["--standin"] * ("--standin" in words[:cut]) + words[cut:]
    if not started.server_command:
        return ["--url", started.url]
    return launch or ["--", *started.server_command]
