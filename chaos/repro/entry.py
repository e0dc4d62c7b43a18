"""What `replay` and `shrink` do first."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from chaos.config.settings import Settings
from chaos.core.options import Options
from chaos.report.words import counted
from chaos.repro.case import Case
from chaos.repro.obstacles import why_unknown
from chaos.repro.trials import settings_for
from chaos.repro.trust import require_sound
from chaos.store.bundle import Bundle, read_bundle
from chaos.util.errors import UsageError
from chaos.util.terminal import hide_secrets, survive_hangup
from chaos.util.text import printable


class Opened(NamedTuple):
    bundle: Bundle
    settings: Settings
    # Prints a line of progress.
    say: Callable[[str], None]


def opened(path: Path, options: Options) -> Opened:
    survive_hangup()
    bundle = read_bundle(path)
    if not (bundle.flights or bundle.faults):
        raise UsageError(f"{path} holds no request. Run the soak again with its --seed.")
    settings = settings_for(bundle, options)
    hide_secrets(settings.redactor)
    # Only now are the plugins' faults known.
    require_sound(bundle, str(path))
    if why := why_unknown(bundle):
        raise UsageError(why)

    def say(line: str) -> None:
        print(f"{time.strftime('%H:%M:%S')} {printable(line)}", flush=True)

    say(f"{bundle.finding.signature}: {size_of(Case(bundle.flights, bundle.faults))}")
    return Opened(bundle, settings, say)


def size_of(case: Case) -> str:
    faulted = sum(request.socket_fault is not None for request in case.requests)
    parts = [counted(len(case.requests), "request")]
    parts += [counted(faulted, "socket fault")] * bool(faulted)
    parts += [counted(len(case.faults), "scheduled fault")] * bool(case.faults)
    return f"{', '.join(parts)}, {sum(len(request.body) for request in case.requests):,} bytes"
