"""`vllm-chaos watch`, from options to an exit status. It writes no file."""

import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from functools import partial
from urllib.parse import urlsplit

import anyio
from msgspec.structs import replace

from chaos import __version__, clock
from chaos.checks.court import Court
from chaos.checks.verdict import BAD_USAGE
from chaos.config.settings import Settings, settings_from
from chaos.errors import UsageError
from chaos.events import RunEnded, RunStarted
from chaos.options import Options
from chaos.report.bulletin import Bulletin
from chaos.report.outlets import Outlets
from chaos.run.journal import redacted
from chaos.run.upkeep import keep_heap_tidy
from chaos.run.vigil import Vigil
from chaos.target.guardian import Guardian
from chaos.target.probe import open_probe
from chaos.terminal import hide_secrets, survive_hangup
from chaos.text import printable
from chaos.watch.recorder import Recorder


def run_watch(options: Options) -> int:
    survive_hangup()
    try:
        settings = settings_from(options)
        hide_secrets(settings.redactor)
        linger = anyio.run(_watch, settings)
    except UsageError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return BAD_USAGE
    linger()
    return 0


async def _watch(settings: Settings) -> Callable[[], None]:
    court = Court()
    recorder = Recorder(partial(redacted, redactor=settings.redactor), court)
    name = f"watch-{socket.gethostname()[:45]}-{urlsplit(settings.endpoint.url).port or 'web'}"
    with ExitStack() as parts:
        signals = parts.enter_context(anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM))
        outlets = Outlets(court, name, settings.options, parts)
        bulletin = Bulletin(recorder.judge, outlets.url)
        vigil = Vigil(settings, recorder, bulletin.say)
        guardian = Guardian()
        parts.callback(guardian.close)
        probe = open_probe(settings.options, False, guardian, parts)
        recorder.listeners += [outlets.observe, bulletin.announce]
        recorder.record(_start_of(settings))
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(_stop_on_signal, signals, group.cancel_scope)
                group.start_soon(keep_heap_tidy)
                await vigil.keep(group, guardian, probe)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            await vigil.api.close()
        vigil.log.close()
        recorder.record(RunEnded(clock.now(), "stopped"))
    return outlets.linger


def _start_of(settings: Settings) -> RunStarted:
    client = replace(settings.scenario.client, headers={})
    scenario = replace(
        settings.scenario, client=client, duration=None, workloads=[], faults=[], stages=[]
    )
    name, url = settings.options.scenario or "", settings.endpoint.url
    return RunStarted(clock.now(), __version__, name, scenario, url, [], False, watching=True)


async def _stop_on_signal(signals: AsyncIterator[signal.Signals], scope: anyio.CancelScope) -> None:
    await anext(signals)
    scope.cancel()
