"""Runs one round in a run folder of its own."""

import dataclasses
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from chaos.config.settings import Settings, settings_from
from chaos.core.options import Options
from chaos.evaluate.verdict import Verdict
from chaos.hunt.driver import HuntDriver
from chaos.hunt.setups import SetUp
from chaos.probe.terms import COVERAGE_VARIABLE
from chaos.run.resume import Past
from chaos.run.runner import Runner, hold_signals
from chaos.run.stored_soak import write_verdict
from chaos.store.folder import RunFolder
from chaos.store.journal import Journal
from chaos.target.address import has_one_api_server, option_values
from chaos.util.errors import UsageError

COVERAGE = "coverage.txt"


class RoundResult(NamedTuple):
    verdict: Verdict
    traces: int
    fatal_edges: tuple[str, ...]
    # By a signal, or by a failure of the tester's.
    why_stopped: str | None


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
    with hold_signals() as signals, ExitStack() as outer:
        folder, past = RunFolder(str(path)), Past()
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
            raise
        return RoundResult(
            write_verdict(past.evaluator, folder),
            driver.traces,
            driver.run.recorder.state.fatal_edges,
            why if ending in ("stopped", "broke") else None,
        )
