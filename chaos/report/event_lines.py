"""Events in one line each."""

import shlex
from collections.abc import Iterator

from chaos import events
from chaos.checks.logged_errors import NO_LOG
from chaos.checks.recovery import ATTEMPTS
from chaos.events import Outage
from chaos.state.history import History
from chaos.util.durations import format_duration
from chaos.util.text import shorten

_OUTAGE_NAMES = {
    "death": "Engine death",
    "hang": "Hang",
    "stop": "Shutdown",
    "unreachable": "Lost connection",
}
_FILL_ENDINGS = {
    "preempted": "the server preempted",
    "sequence-limit": "the server runs no more at once",
    "timed-out": "the server did not preempt in time",
    "interrupted": "the fill was interrupted",
}


def event_lines(event: events.Event, history: History) -> Iterator[str]:
    match event:
        case events.RunStarted(role="router"):
            yield f"The load goes through {event.url}"
        case events.RunStarted():
            command = shorten(shlex.join(event.server_command), 400)
            yield f"Launching {command}" if command else f"Attaching to {event.url}"
        case events.RunResumed():
            yield f"Resuming after a gap of {format_duration(event.at - event.gap_since)}"
        case events.WorkersAwaited():
            yield f"Workers to wait for at {event.address}: {event.workers}"
        case events.WorkerChanged():
            state = "joined" if event.state == "joined" else f"is {event.state}"
            yield f"Worker {event.worker} on {event.host} {state}"
        case events.LoadStarted():
            faults = ", ".join(event.faults) or "none"
            if not history.router:
                yield f"Load on {event.model}: {', '.join(event.workloads)}. Faults: {faults}"
            has_log = history.sources.show_cancellations or "log" in history.sources.status
            if not (has_log or history.replicas):
                yield f"CancelledErrors: not observed. {NO_LOG}"
        case events.FaultFired():
            yield f"Fault {event.fault}"
        case events.FaultEnded():
            how = {"over": "is over", "missed": "missed", "cut short": "was cut short"}[event.state]
            yield f"Fault {event.fault} {how}: {event.detail}"
        case events.CacheFillStarted():
            yield f"Filling the KV cache of {event.cache_tokens:,} tokens"
        case events.CacheFillEnded():
            reached = f"{event.peak:.0%} with {event.sequences:,} sequences"
            yield f"The KV cache reached {reached}: {_FILL_ENDINGS[event.ending]}"
        case events.OutageStarted():
            what = "The fleet does not serve" if history.replicas else "The server is down"
            held = "" if history.router else "; load is held"
            yield f"{what}{held}. {event.outage.first_sign.detail}"
        case events.Aftermath() | events.OutageClassified() if history.replicas:
            pass
        case events.OutageClassified():
            yield outage_line(event.outage)
        case events.Aftermath() if not history.started.server_command:
            limit = format_duration(ATTEMPTS * history.scenario.timeouts.startup_limit)
            yield f"Its own supervisor must bring the server back. Waiting up to {limit}."
        case events.OutageEnded(recovered=True):
            what = "fleet" if history.replicas else "server"
            yield f"The {what} is back after {format_duration(event.at - event.outage.began)}"
        case events.LogChecked() if event.reason:
            yield f"Not observing the log: {event.reason}"
        case events.SourceStatus() if event.reason and not event.seeing:
            yield f"Not observing the {event.source}: {event.reason}"


def outage_line(outage: Outage) -> str:
    origin = f"injected by {outage.fault}" if outage.injected_by else "unplanned"
    return f"{_OUTAGE_NAMES[outage.kind or 'unreachable']} ({origin})"
