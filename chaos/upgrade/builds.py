"""How each of the two builds is reached or launched."""

import dataclasses
import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from chaos.config.secrets import hide_keys
from chaos.config.settings import Settings, settings_of_each
from chaos.core.options import OPTIONS, PER_SERVER, Options, options_from
from chaos.events import RunStarted
from chaos.report.commands import split_off_command
from chaos.repro.trials import settings_after_soak
from chaos.run.resume import earlier_run
from chaos.run.startup import raise_if_misconfigured
from chaos.scenario import Scenario
from chaos.store.bundle import Bundle
from chaos.target.api import ServerApi
from chaos.util.errors import UsageError
from chaos.util.terminal import say

Name = Literal["old", "new"]
NAMES: tuple[Name, Name] = ("old", "new")
_LOAD = ("duration", "users", "rate", "stages", "workloads", "faults")


@dataclass(frozen=True)
class Build:
    name: Name
    options: Options
    # The `bin` of its environment, where vLLM looks for tools such as ninja.
    programs: Path | None = None

    def soak_settings(self, folder: Path, seed: int | None) -> Settings:
        options = replace(self.options, out=str(folder), seed=seed)
        earlier = earlier_run(options.out or "")
        settings, *more = settings_of_each(options, earlier)
        if more:
            raise UsageError("An upgrade compares single servers. Use a scenario without [fleet].")
        if earlier and earlier.load:
            self._require_same_build(earlier.starts[0], settings, folder)
        # A run that stops at its first failure could not be compared.
        gate = replace(settings.scenario.gate, fail_fast=False)
        scenario = replace(settings.scenario, gate=gate)
        return self._in_environment(dataclasses.replace(settings, scenario=scenario))

    def lasting(self, seconds: int) -> "Build":
        return dataclasses.replace(self, options=replace(self.options, duration=f"{seconds}s"))

    def replay_settings(self, bundle: Bundle, soak: Settings) -> Settings:
        return self._in_environment(settings_after_soak(bundle, self.options, soak.scenario))

    def _require_same_build(self, start: RunStarted, settings: Settings, folder: Path) -> None:
        """Or one build would get the answer that another has earned."""
        was = (start.server_command or [start.url])[0]
        now = settings.redactor.text((settings.command or [settings.endpoint.url])[0])
        if was != now:
            raise UsageError(
                f"{folder} holds a soak of {was}, and --{self.name} now leads to {now}. "
                "Choose another --out."
            )
        given = split_off_command(start.soak_words)[1][1:]
        if given[1:] != settings.redactor.values(hide_keys(self.options.server_command)[1:]):
            raise UsageError(
                f"{folder} holds a soak of `{shlex.join(given)}`, and both builds must get the "
                "same command. Give that one again, or choose another --out."
            )

    def _in_environment(self, settings: Settings) -> Settings:
        if self.programs is None:
            return settings
        path = os.pathsep.join(filter(None, [str(self.programs), settings.env.get("PATH")]))
        return dataclasses.replace(settings, env={**settings.env, "PATH": path})


def require_same_load(old: Scenario, new: Scenario) -> None:
    """A soak that has begun keeps its load, and the other takes today's options and scenario."""
    if differing := [key for key in _LOAD if getattr(old, key) != getattr(new, key)]:
        raise UsageError(
            f"The new build would not get the {', '.join(differing)} of the old one. Give the "
            "scenario and options that the upgrade began with, or choose another --out."
        )


async def require_access(settings: Settings) -> None:
    """A server that does not answer yet may be started by the time that its soak begins."""
    api = ServerApi(settings.endpoint, settings.scenario.timeouts.connect, {})
    reply = await api.get("/v1/models")
    await api.close()
    if not (reply.status == 404 and settings.scenario.client.model):
        raise_if_misconfigured(reply, api.url)
    if reply.failure:
        say(f"No server answers at {api.url} yet ({reply}). Start it before the old soak ends.")


def builds_of(old: str, new: str, given: Mapping[str, Any]) -> tuple[Build, Build]:
    """`old` and `new` are two URLs or two environments. `given` are a soak's options."""
    places = dict(zip(NAMES, (old, new), strict=True))
    urls = [place for place in places.values() if "://" in place]
    if len(urls) == 1:
        raise UsageError("Give --old and --new as two URLs or as two environments.")
    make = _attached if urls else _launched
    first, second = (make(name, place, given) for name, place in places.items())
    return first, second


def _attached(name: Name, url: str, given: Mapping[str, Any]) -> Build:
    if given.get("server_command") or given.get("standin") or given.get("emulator"):
        raise UsageError(
            "Servers that are named by URL run already. To launch them, name their environments."
        )
    if "," in url:
        raise UsageError(f"--{name} takes one URL.")
    own = {"url": [url]}
    for option in PER_SERVER:
        if values := given.get(option):
            if len(values) != len(NAMES):
                raise UsageError(
                    f"Give {OPTIONS[option].flag} twice: first for --old, and then for --new."
                )
            own[option] = [values[NAMES.index(name)]]
    return Build(name, options_from({**given, **own}))


def _launched(name: Name, environment: str, given: Mapping[str, Any]) -> Build:
    if option := next((one for one in PER_SERVER if given.get(one)), None):
        raise UsageError(f"{OPTIONS[option].flag} is for servers that are named by URL.")
    # Links are kept, since they decide the virtual environment.
    place = Path(os.path.expanduser(environment)).absolute()  # noqa: PTH111
    python = place / "bin/python" if place.is_dir() else place
    if not (environment and shutil.which(python)):
        raise UsageError(f"--{name} {environment} is no URL, no virtual environment and no Python.")
    if given.get("standin") or given.get("emulator"):
        return Build(name, options_from({**given, "vllm_python": str(python)}))
    if not given.get("server_command"):
        raise UsageError(
            "Say how to launch the builds: `-- vllm serve MODEL ...` on GPUs, or --standin or "
            "--emulator without one."
        )
    first, *rest = given["server_command"]
    # Looking further along PATH would launch the same build twice.
    program = None if os.sep in first else shutil.which(first, path=python.parent)
    if program is None:
        raise UsageError(
            f"The command must begin with the name of a program in {python.parent}, such as "
            f"vllm, and {first} is not one."
        )
    return Build(name, options_from({**given, "server_command": [program, *rest]}), python.parent)
