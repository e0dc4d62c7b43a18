"""What `replay` and `shrink` do first."""

from pathlib import Path

from chaos.config.settings import Settings
from chaos.core.options import Options
from chaos.report.words import counted
from chaos.repro.case import Case
from chaos.repro.obstacles import why_unknown
from chaos.repro.trials import settings_for
from chaos.repro.trust import require_sound
from chaos.store.bundle import Bundle, read_bundle
from chaos.util.errors import UsageError
from chaos.util.terminal import hide_secrets, say, survive_hangup


def opened(path: Path, options: Options) -> tuple[Bundle, Settings]:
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
    say(f"{bundle.finding.signature}: {size_of(Case(bundle.flights, bundle.faults))}")
    return bundle, settings


def size_of(case: Case) -> str:
    faulted = sum(request.socket_fault is not None for request in case.requests)
    parts = [counted(len(case.requests), "request")]
    parts += [counted(faulted, "socket fault")] * bool(faulted)
    parts += [counted(len(case.faults), "scheduled fault")] * bool(case.faults)
    return f"{', '.join(parts)}, {sum(len(request.body) for request in case.requests):,} bytes"
