"""The commands that a report offers for seeing a finding again."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import ascii_letters, digits, punctuation
from typing import Any

import msgspec

from chaos.events import RunStarted
from chaos.options import Options
from chaos.report.words import one_line
from chaos.text import REDACTED, program_only

# They are not options, or belong to that one run.
_LEFT_OUT = {"scenario", "server_command", "locustfile_mix", "from_locust", "more_servers"}
_LEFT_OUT |= {"seed", "out", "resume", "on_exit"}
# What a replay needs as much as the soak did.
_SOURCES = ("direct_url", "server_log", "server_log_command", "probe_dir", "tool_server")
_CLIENT = ("model", "api_key_env", "api_key_file", "ca_file", "insecure")
_PLAIN = set(ascii_letters + digits + punctuation) - set("\\'")


def soak_words(options: Options, server_command: list[str]) -> list[str]:
    """The arguments of `vllm-chaos soak` that these options amount to, without private values."""
    given = msgspec.to_builtins(options)
    given["header"] = [f"{header.partition(':')[0]}: {REDACTED}" for header in options.header]
    if options.locustfile_mix and not (options.workloads or options.scenario):
        mix = options.locustfile_mix.items()
        given["workloads"] = ",".join(f"{name}={weight:g}" for name, weight in mix)
    words = [options.scenario] if options.scenario else []
    for table in given, *given.get("more_servers", ()):
        if line := table.get("server_log_command"):
            table["server_log_command"] = shlex.join(program_only(shlex.split(line)))
        words += _flags(table)
    return [*words, "--", *server_command] if server_command else words


def _flags(table: Mapping[str, Any]) -> Iterator[str]:
    for name, given in table.items():
        for value in () if name in _LEFT_OUT else given if isinstance(given, list) else [given]:
            yield _flag(name)
            if value is not True:
                yield str(value)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def soak_command(started: RunStarted) -> str:
    """The run again, with its seed."""
    options, command = _split(started.soak_words or [started.scenario_name, *_target(started)])
    seed = [] if started.scenario.seed is None else ["--seed", str(started.scenario.seed)]
    return _joined(["vllm-chaos", "soak", *options, *seed, *command])


def replay_command(started: RunStarted, bundle: Path) -> str:
    """Without --pid and --allow-disruption: by now the pid or the server may be someone else's."""
    words = [str(bundle), *_flags(_way_to_server(started)), *_target(started)]
    return _joined(["vllm-chaos", "replay", *words])


def _way_to_server(started: RunStarted) -> dict[str, Any]:
    """The client's settings may come from a scenario file, which `replay` does not take."""
    client, (options, _) = started.scenario.client, _split(started.soak_words)
    given: dict[str, Any] = {}
    for name in _SOURCES:
        # A replica's own come first.
        if (flag := _flag(name)) in options[:-1]:
            given[name] = options[options.index(flag) + 1]
    given |= {name: getattr(client, name) for name in _CLIENT}
    given["header"] = [f"{name}: {REDACTED}" for name in client.headers]
    given |= {"plugin": started.scenario.plugins, "no_probe": "--no-probe" in options}
    return {name: value for name, value in given.items() if value}


def _target(started: RunStarted) -> list[str]:
    """A launched server as the user named it, since its port and its simulator were ours."""
    url = ["--url", started.url]
    if not started.server_command:
        return url
    options, command = _split(started.soak_words)
    ours: list[str] = [flag for flag in ("--standin", "--emulator") if flag in options]
    if "--vllm-python" in options[:-1]:
        ours += options[options.index("--vllm-python") :][:2]
    launch = ours + command or ["--", *started.server_command]
    return url * ("--url" in options) + launch


def _split(words: list[str]) -> tuple[list[str], list[str]]:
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
