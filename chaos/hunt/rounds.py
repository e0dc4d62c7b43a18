"""Runs one round in a run folder of its own."""

import dataclasses
import os
import signal
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from chaos.checks.coverage import Coverage
from chaos.checks.tester import TesterCrashes
from chaos.config.settings import Settings, settings_from
from chaos.core.options import Options
from chaos.evaluate.replica_evaluator import ReplicaEvaluator
from chaos.evaluate.verdict import Verdict
from chaos.hunt.driver import HuntDriver
from chaos.hunt.setups import SetUp
from chaos.probe.terms import COVERAGE_VARIABLE
from chaos.run.resume import Past
from chaos.run.runner import Runner, Signals, hold_signals
from chaos.run.stored_soak import write_verdict
from chaos.store.folder import RunFolder
from chaos.store.journal import Journal
from chaos.target.address import has_one_api_server, option_values
from chaos.util.errors import UsageError

COVERAGE = "coverage.txt"
BY_A_SIGNAL = "It was stopped by a signal."


class RoundResult(NamedTuple):
    verdict: Verdict
    traces: int
    fatal_edges: tuple[str, ...]
    # By a signal, or by a failure of the tester's.
    why_stopped: str | None
    # The doubts that the page explains otherwise.
    explained: set[str]


def options_for(options: Options, setup: SetUp | None) -> Options:
    """Without a set-up, the server is the user's own."""
    if setup is None:
        return options
    return replace(
        options,
        server_command=["vllm", "serve", *setup.arguments],
        standin=setup.simulator == "standin",
        emulator=setup.simulator == "emulator",
    )


def with_operator_routes(settings: Settings) -> Settings:
    """Only where nobody else can reach them."""
    if not (settings.simulator and option_values(settings.command, "--host") == ["127.0.0.1"]):
        return settings
    variables = {"VLLM_SERVER_DEV_MODE": "1"}
    if has_one_api_server(settings.command):  # vLLM refuses it otherwise.
        variables["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = "1"
    return dataclasses.replace(settings, env={**variables, **settings.env})


async def run_round(options: Options, path: Path, fatal_edges: Iterable[str]) -> RoundResult:
    """Raises UsageError if the server never served. Its log is then left in the folder."""
    env = {**os.environ, COVERAGE_VARIABLE: str(path.absolute() / COVERAGE)}
    settings = with_operator_routes(settings_from(options, env))
    with hold_signals() as held, ExitStack() as outer:
        folder, past, signals = RunFolder(str(path)), Past(), _NotedSignals(held)
        outer.callback(folder.unlock)
        try:
            with ExitStack() as resources:
                journal = resources.enter_context(
                    closing(Journal(folder.journal, settings.redactor))
                )
                runner = Runner([settings], signals, resources, past, folder, journal)
                driver = HuntDriver(runner.runs[0], fatal_edges)
                ((ending, why),) = await runner.run([driver])
        except UsageError:
            folder.discard()
            if await signals.has_any():
                raise KeyboardInterrupt from None
            raise
        verdict = write_verdict(past.evaluator, folder)
        why_stopped = f"The round ended early: {why}" if ending in ("stopped", "broke") else None
        if not why_stopped and await signals.has_any():
            why_stopped = BY_A_SIGNAL
        fatal_edges = driver.run.recorder.state.fatal_edges
        was_stopped = bool(why_stopped) and ending != "broke"
        explained = explained_doubts(past.evaluator.replica(0), was_stopped)
        return RoundResult(verdict, driver.traces, fatal_edges, why_stopped, explained)


def explained_doubts(evaluator: ReplicaEvaluator, was_stopped: bool) -> set[str]:
    explained: set[str] = set()
    # Later rounds can make up for a round that ended, but not for one that lacked a part.
    if crashes := evaluator.check(TesterCrashes):
        explained.update(crashes.doubts_of_the_end())
    # A signal or a lost server costs load, and is already on the page.
    is_lost = any(finding.declared.loses_server for finding in evaluator.findings())
    if (was_stopped or is_lost) and (coverage := evaluator.check(Coverage)):
        explained.update(coverage.doubts_of_lost_time())
    return explained


class _NotedSignals:
    """A run ignores one that comes as it cleans up, but the hunt must not go on after that."""

    def __init__(self, held: Signals) -> None:
        self._held = held
        self._has_come = False

    def __aiter__(self) -> Signals:
        return self

    async def __anext__(self) -> signal.Signals:
        received = await anext(self._held)
        self._has_come = True
        return received

    async def has_any(self) -> bool:
        with anyio.move_on_after(0.05):
            await anext(self)
        return self._has_come
