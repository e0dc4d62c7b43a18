"""Shows that a dropped request is aborted, on a server whose /metrics has no gauges.

vLLM also logs its running requests, every 5 or 10 s for as long as it has any.
"""

import re
from typing import NamedTuple

import anyio

from chaos.events import Drop, QuietPoint, ServerSample
from chaos.monitors.log import LogMonitor
from chaos.monitors.recorder import until
from chaos.target.api import ServerApi
from chaos.util import clock

_LINE = re.compile(
    rb"^.{0,400}generation throughput: (\d{1,9}\.\d) tokens/s, Running: (\d{1,9}) reqs.*$", re.M
)
_BEFORE_THE_DROP, _TIME_TO_ABORT, _LONGEST_INTERVAL = 1.0, 1.0, 12.0
# One line may catch a one-token request of the liveness monitor's.
_LINES_FOR_PROOF = 2


class LoggedGauges(NamedTuple):
    # With its time, which tells it from the one before.
    line: bytes
    tokens_a_second: float
    running: int


def last_gauges(log: bytes) -> LoggedGauges | None:
    *_, found = None, *_LINE.finditer(log)
    return found and LoggedGauges(found[0], float(found[1]), int(found[2]))


async def drop_and_read_the_log(
    api: ServerApi, log: LogMonitor, drop: Drop, tokens: int
) -> QuietPoint | None:
    """Nobody else may be using the server. None if the log proves nothing either way."""
    if last_gauges(log.tail) is None:
        return None
    with anyio.move_on_after(_BEFORE_THE_DROP):
        await api.long_answer(tokens, drop == "stream", direct=False)
        return None
    dropped_at = clock.now()
    await anyio.sleep(_TIME_TO_ABORT)
    most_generated = 0.0
    for _ in range(_LINES_FOR_PROOF):
        if (gauges := await _next_gauges(log)) is None:
            return None
        most_generated += gauges.tokens_a_second * _LONGEST_INTERVAL
        if not gauges.running:
            if most_generated >= tokens:  # It may have run to its end, and not been aborted.
                return None
            return QuietPoint(clock.now(), "idle", clock.now() - dropped_at, drop=drop)
    assert gauges is not None
    waited, sample = clock.now() - dropped_at, ServerSample(clock.now(), running=gauges.running)
    return QuietPoint(clock.now(), "busy", waited, gauges.tokens_a_second * waited, sample, drop)


async def _next_gauges(log: LogMonitor) -> LoggedGauges | None:
    before = last_gauges(log.tail)
    has_come = await until(lambda: last_gauges(log.tail) != before, _LONGEST_INTERVAL, poll=0.2)
    return last_gauges(log.tail) if has_come else None
