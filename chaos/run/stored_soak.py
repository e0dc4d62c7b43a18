"""A soak or a preflight in its run folder, from what is stored there to the verdict."""

import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from chaos.config.settings import Settings
from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.verdict import Verdict
from chaos.report.exporters import Exporters
from chaos.report.files import write_after_run
from chaos.report.progress import Progress
from chaos.run.locust_feed import LocustFeed
from chaos.run.preflight import PreflightDriver
from chaos.run.resume import Past, is_final, read_past, require_whole
from chaos.run.runner import Runner, Signals, hold_signals
from chaos.run.soak import SoakDriver
from chaos.store.folder import RunFolder
from chaos.store.journal import Journal, read_journal
from chaos.util import clock
from chaos.util.errors import UsageError


class SoakResult(NamedTuple):
    verdict: Verdict
    folder: Path
    # What a preflight found out.
    outlook: list[str]
    # To be called last: it waits for Prometheus to scrape the final verdict.
    linger: Callable[[], None]
    # It ended before its time, and can be resumed.
    is_stopped: bool = False


async def run_in_folder(servers: list[Settings], locust: socket.socket | None) -> SoakResult:
    """Raises UsageError when the load never began."""
    options = servers[0].options
    with hold_signals() as signals, ExitStack() as stack:
        logs = filter(None, (server.options.server_log for server in servers))
        folder = RunFolder(options.out, options.resume, logs)
        stack.callback(folder.unlock)
        past = read_past(folder.journal)
        if options.resume:
            require_whole(past, folder.verdict)
        if past.is_over:
            for end in past.ends:
                past.evaluator.observe(end)
            return SoakResult(write_verdict(past.evaluator, folder), folder.path, [], lambda: None)
        is_resumed = past.has_begun
        try:
            outlook, linger = await _run(servers, signals, past, folder, locust)
        except UsageError as error:
            if not is_resumed:
                folder.discard()
            elif past.evaluator.replicas[0].history.ended:
                write_verdict(past.evaluator, folder)
            log = folder.server_log(0)
            hint = f"\nThe server's log: {log}" if log.exists() and len(servers) == 1 else ""
            if servers[0].role and servers[0].command:
                hint = f"\nThe logs are in {folder.path}."
            raise UsageError(f"{error}{hint}") from None
        histories = past.evaluator.histories
        is_stopped = any(one.ended and not is_final(one.ended, one) for one in histories)
        verdict = write_verdict(past.evaluator, folder)
        return SoakResult(verdict, folder.path, outlook, linger, is_stopped)


async def _run(
    servers: list[Settings],
    signals: Signals,
    past: Past,
    folder: RunFolder,
    locust: socket.socket | None,
) -> tuple[list[str], Callable[[], None]]:
    settings, options, evaluator = servers[0], servers[0].options, past.evaluator
    with ExitStack() as resources:
        journal = Journal(folder.journal, settings.redactor, options.omit_prompts)
        resources.enter_context(closing(journal))
        clock.not_before(max(replica.history.now for replica in evaluator.replicas))
        exporters = Exporters(
            evaluator, past.meters, folder.path.resolve().name, options, resources
        )
        runner = Runner(servers, signals, resources, past, folder, journal, locust)

        def elapsed() -> float:
            return max(run.clock.elapsed for run in runner.runs)

        def stop_early(*_: object) -> None:
            if why := _why_stop_early(settings, evaluator):
                runner.stop("stopped", why)

        progress = Progress(evaluator, elapsed, folder.path, exporters.url)
        for run in runner.runs:
            run.recorder.listeners += [exporters.observe, progress.announce, stop_early]
        LocustFeed(evaluator, runner.runs)
        folder.withdraw_verdict()
        journal.reopen()
        preflights = [PreflightDriver(run) for run in runner.loaded if options.preflight]
        displays = [] if locust else [progress.keep_showing]
        await runner.run(preflights or [SoakDriver(run) for run in runner.loaded], *displays)
    return [line for driver in preflights for line in driver.outlook], exporters.linger


def _why_stop_early(settings: Settings, evaluator: Evaluator) -> str | None:
    if settings.scenario.gate.fail_fast and any(
        replica.failing(replica.findings()) for replica in evaluator.replicas
    ):
        return "it was to stop at its first failure."
    awaited = settings.options.until
    if awaited and any(f.has_cause(awaited) for f in evaluator.findings()):
        return "the finding that --until names had come."
    return None


def write_verdict(evaluator: Evaluator, folder: RunFolder) -> Verdict:
    verdict = evaluator.verdict()
    folder.write_verdict(verdict)
    write_after_run(folder.path, verdict, read_journal(folder.journal))
    return verdict
