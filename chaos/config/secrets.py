"""Finds the secrets in what the user gave us, and withholds what may hold unknown ones."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from chaos.config.endpoint import KEY_VARIABLES
from chaos.core.options import GRAFANA_TOKEN
from chaos.faults import FAULTS
from chaos.scenario import FaultChoice, Fleet, FleetServers, Scenario
from chaos.target.address import option_values
from chaos.target.serve_command import given_options
from chaos.util.errors import UsageError
from chaos.util.text import REDACTED, Redactor, program_only

# How the name of a secret ends. A tokenizer's special tokens are none.
_NAME = (
    r"(?:key|(?<!bos_|eos_|pad_|unk_)token|secret|passw(?:or)?d|passphrase|auth|authorization"
    r"|cookie|credentials?|signature|salt|(?<![a-z])(?:pass|pat|sig))"
)
_IS_SECRET = re.compile(rf"{_NAME}$|secret|password", re.IGNORECASE)
_VALUE = r"""(?:(?:bearer|basic|token) +)?([^\s"'&;,}\\$-][^\s"'&;,}\\]*)"""
_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"""{_NAME}\\?["']?[=:] *\\?["']?{_VALUE}""",
        rf"""(?<!\S)--?[\w-]{{0,60}}{_NAME} +["']?{_VALUE}""",
        rf"\bbearer +{_VALUE}",
        r"://(?:[^\s/:@]*:)?([^\s/@]+)@",
        rf"""(?<!\S)(?:-u|--user)[ =]["']?[^\s:]+:(?!\d+\b){_VALUE}""",
        r"\b((?:hf_|sk-)[\w-]{16,})",
    )
]
# What a generated credential looks like, where no name says that it is one.
_OPAQUE = re.compile(r"(?=.*[\dA-Z])[\w+/=.~-]{12,}")
# Their values are ordinary words, addresses or the model's name, which reports need.
_PLAIN_HEADER = re.compile(r"accept.*|content-.*|host|origin|referer|user-agent|.*model.*")
_PLAIN_OPTIONS = ("model", "file", "exception")
_KNOWN_VARIABLES = (*KEY_VARIABLES, "HF_TOKEN", GRAFANA_TOKEN)
_SHORTEST_GUESS = 8


def redactor_for(
    scenario: Scenario,
    headers: Mapping[str, str],
    env: Mapping[str, str],
    *commands: Sequence[str],
) -> Redactor:
    found = [*secrets_in_headers(headers), *_in_environment(env), *_in_scenario(scenario)]
    return Redactor(found + [secret for command in commands for secret in _in_command(command)])


def secrets_in_headers(headers: Mapping[str, str]) -> Iterator[str]:
    for name, value in headers.items():
        is_long = len(value) >= _SHORTEST_GUESS
        if _IS_SECRET.search(name) or (is_long and re.search(_NAME, name)):
            yield from (value, value.rpartition(" ")[2])
            yield from re.findall(rf"=([^\s;]{{{_SHORTEST_GUESS},}})", value)
        elif is_long and not _PLAIN_HEADER.fullmatch(name):
            yield value


def _in_environment(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        is_likely = _IS_SECRET.search(name) and len(value) >= _SHORTEST_GUESS
        if name in _KNOWN_VARIABLES or (is_likely and not os.path.exists(value)):  # noqa: PTH110
            yield value.strip()
        elif "://" in value:
            yield from _in_text(value)


def _in_command(command: Sequence[str]) -> Iterator[str]:
    yield from option_values(command, "--api-key")
    yield from _in_text(" ".join(command))
    for word in command:
        name, equals, value = word.partition("=")
        if equals and " " not in name and _IS_SECRET.search(name):
            yield value
    # The keys of vLLM's --config file, which it writes to its log.
    with suppress(UsageError):
        for name, value in given_options(command).items() if "--config" in command else ():
            yield from [value] if name in ("api-key", "hf-token") else ()


def _in_scenario(scenario: Scenario) -> Iterator[str]:
    fleet = scenario.fleet
    yield from _in_text(fleet.router_config)
    for command in scenario.on_exit, fleet.router, fleet.take_out, fleet.put_back:
        yield from _in_command(command)
    yield from _in_table(scenario.client.extra_body)
    for workload in scenario.workloads:
        yield from _in_table(workload.options, guess=False)
    for fault in scenario.faults:
        commands = FAULTS[fault.name].commands
        for key, value in fault.options.items():
            yield from _in_command(value) if key in commands else _in_table(value, key)


def _in_table(value: object, name: str = "", guess: bool = True) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _in_table(item, name if _IS_SECRET.search(name) else key, guess)
    elif isinstance(value, list):
        for item in value:
            yield from _in_table(item, name, guess)
    elif isinstance(value, str):
        is_opaque = guess and name not in _PLAIN_OPTIONS and _OPAQUE.fullmatch(value)
        yield from [value] if is_opaque or _IS_SECRET.search(name) else _in_text(value)


def _in_text(text: str) -> Iterator[str]:
    return (found for pattern in _IN_TEXT for found in pattern.findall(text))


def hide_keys(command: Sequence[str]) -> list[str]:
    """The server's command, which a bug report needs. By position, so that no key is too short."""
    keys = set(_in_command(command))
    redactor = Redactor(keys)

    def hide(word: str) -> str:
        name, equals, value = word.partition("=")
        if word in keys:
            return REDACTED
        return f"{name}={REDACTED}" if equals and value in keys else redactor.text(word)

    return list(map(hide, command))


def as_stored(scenario: Scenario) -> Scenario:
    client = replace(scenario.client, headers=dict.fromkeys(scenario.client.headers, REDACTED))
    faults = list(map(_without_arguments, scenario.faults))
    on_exit, fleet = program_only(scenario.on_exit), _without_commands(scenario.fleet)
    return replace(scenario, client=client, faults=faults, on_exit=on_exit, fleet=fleet)


def _without_commands(fleet: Fleet) -> Fleet:
    """Each server's own command is stored with its start."""
    hidden = {key: program_only(getattr(fleet, key)) for key in ("router", "take_out", "put_back")}
    servers = [FleetServers(one.role, one.count) for one in fleet.servers]
    return replace(fleet, servers=servers, router_config="", **hidden)


def _without_arguments(fault: FaultChoice) -> FaultChoice:
    commands = fault.options.keys() & FAULTS[fault.name].commands
    hidden = {key: program_only(fault.options[key]) for key in commands}
    return replace(fault, options=fault.options | hidden)
