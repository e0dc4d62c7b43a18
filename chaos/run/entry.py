"""A soak from its options to its exit status, whether our command or Locust's started it."""

import socket
import sys
from contextlib import suppress

import anyio

from chaos import wire
from chaos.config.commands import split_command
from chaos.config.settings import settings_of_each
from chaos.core.options import Options
from chaos.evaluate.verdict import BAD_USAGE, EXIT_STATUS
from chaos.report.assessment import assess
from chaos.report.summary import print_verdict
from chaos.run.exit_hook import ExitHook
from chaos.run.resume import earlier_run
from chaos.run.stored_soak import run_in_folder
from chaos.util.errors import UsageError
from chaos.util.terminal import hide_secrets, survive_hangup
from chaos.util.text import Redactor, printable

_SEND_LIMIT = 30.0


def run_soak(options: Options, channel: socket.socket | None = None) -> int:
    """`channel` leads to the Locust that started us, if one did."""
    survive_hangup()
    redactor, hook = Redactor(), ExitHook()
    # A preflight must not free the GPUs that the real run is about to use.
    arm = (lambda _: None) if options.preflight else hook.arm
    try:
        arm(split_command(options.on_exit, "--on-exit"))
        if options.resume and not options.out:
            raise UsageError("--resume needs the run's folder: --out DIR.")
        earlier = earlier_run(options.out) if options.resume and options.out else None
        servers = settings_of_each(options, earlier)
        arm(servers[0].scenario.on_exit)
        hide_secrets(redactor := servers[0].redactor)
        if servers[0].caveat:
            print(printable(servers[0].caveat), file=sys.stderr)
        verdict, folder, outlook, linger, _ = anyio.run(run_in_folder, servers, channel)
    except UsageError as error:
        message = printable(redactor.text(str(error)))
        if not _tell_locust(channel, wire.NotStarted(message)):
            print(f"Error: {message}", file=sys.stderr)
        hook.run("error", BAD_USAGE, None)
        return BAD_USAGE
    print_verdict(verdict, folder, outlook)
    if options.until and not any(f.has_cause(options.until) for f in verdict.findings):
        print(printable(f"Not seen in {verdict.totals.requests:,} requests: {options.until}"))
        print("`vllm-chaos compare OLD_RUN THIS_RUN` tells whether that rules out its old rate.")
    page = folder.absolute() / "report.html"
    report = str(page) if page.is_file() else None
    if channel:
        _tell_locust(channel, wire.Concluded(assess(verdict), printable(str(folder)), report))
    hook.run(verdict.verdict, EXIT_STATUS[verdict.verdict], folder)
    linger()
    return EXIT_STATUS[verdict.verdict]


def _tell_locust(channel: socket.socket | None, message: wire.ToLoad) -> bool:
    if channel:
        with suppress(OSError):
            channel.settimeout(_SEND_LIMIT)
            channel.sendall(wire.encode(message))
            return True
    return False
