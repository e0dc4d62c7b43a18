"""Runs trials of one bundle, in a folder that is removed afterwards."""

import dataclasses
import tempfile
from contextlib import ExitStack
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from chaos.checks.deaths import HANG
from chaos.config.overrides import override
from chaos.config.settings import Settings, settings_from
from chaos.core.options import Options
from chaos.core.sections import convert
from chaos.events import Aftermath, Event, TesterError
from chaos.repro.driver import ReplayDriver, ReplayJob
from chaos.run.resume import Past
from chaos.run.runner import Runner, hold_signals
from chaos.scenario import Duration, Scenario, WorkloadChoice
from chaos.store.bundle import Bundle
from chaos.store.folder import RunFolder
from chaos.util.terminal import say
from chaos.workloads import WORKLOADS

_ONLY_FOR_SOAKS = ("duration", "users", "rate", "workloads", "faults", "prompts")
# How long an attached server gets to come back, unless --startup-timeout says that it will.
_BRIEF_WAIT = Duration(4)


class TrialsResult(NamedTuple):
    driver: ReplayDriver
    # Why the job did not run to its end, if so.
    cut_short: str | None
    # The server died of the finding before any trial, on the one-token request.
    shown_at_once: bool
    # By a signal.
    is_stopped: bool


def settings_for(bundle: Bundle, options: Options) -> Settings:
    """Nothing that a bundle names is run or opened: no command, plugin or file."""
    settings = settings_from(options)
    known = {kind.name for kind in WORKLOADS if kind.is_built_for_replay}
    workloads = [one for one in bundle.workloads if one.name in known] or [WorkloadChoice("chat")]
    timeouts = replace(bundle.timeouts, startup=None)
    if bundle.finding.declared is HANG:
        # Every trial meets a server that has just started.
        timeouts = replace(timeouts, slow_start=timeouts.stall)
    for one in workloads:
        convert(one.options, WORKLOADS[one.name].Options, f"The bundle's workloads.{one.name}")
    base = Scenario(timeouts=timeouts, workloads=workloads)
    scenario = override(base, base, options)
    if not settings.command and not scenario.timeouts.startup:
        scenario = replace(scenario, timeouts=replace(scenario.timeouts, startup=_BRIEF_WAIT))
    return dataclasses.replace(settings, scenario=scenario, names_workloads=True)


def settings_after_soak(bundle: Bundle, options: Options, soaked: Scenario) -> Settings:
    """`options` are those of the soak. A bundle holds neither its secrets nor its plugins."""
    settings = settings_for(bundle, replace(options, **dict.fromkeys(_ONLY_FOR_SOAKS)))
    own = settings.scenario
    timeouts = replace(own.timeouts, startup=soaked.timeouts.startup or own.timeouts.startup)
    scenario = replace(own, client=soaked.client, plugins=soaked.plugins, timeouts=timeouts)
    return dataclasses.replace(settings, scenario=scenario)


def run_trials(bundle: Bundle, settings: Settings, job: ReplayJob) -> TrialsResult:
    return anyio.run(_run_trials, bundle, settings, job)


async def _run_trials(bundle: Bundle, settings: Settings, job: ReplayJob) -> TrialsResult:
    errors: list[str] = []

    def observe(event: Event) -> None:
        if isinstance(event, TesterError):
            errors.append(f"the {event.part} failed: {event.error}")
            runner.stop("broke", errors[0])
        elif isinstance(event, Aftermath) and not settings.command:
            say("The server is down. Its own supervisor must bring it back.")

    with hold_signals() as signals, ExitStack() as resources:
        folder = RunFolder(resources.enter_context(tempfile.TemporaryDirectory()))
        resources.callback(folder.unlock)
        runner = Runner([settings], signals, resources, Past(), folder)
        (run,) = runner.runs
        run.recorder.listeners.append(observe)
        driver = ReplayDriver(run, bundle, job, folder.server_log(0))
        say("Starting the server" if settings.command else "Attaching to the server")
        ((ending, why),) = await runner.run([driver])
    if ending == "gave-up" and not (settings.command or settings.options.startup_timeout):
        why += " Launch it after --, or wait for its supervisor with --startup-timeout."
    shown_at_once = not driver.trials and driver.has_shown()
    cut_short = errors[0] if errors else why or None
    return TrialsResult(driver, cut_short, shown_at_once, ending == "stopped")
