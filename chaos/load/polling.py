"""A GET that is sent again until what it fetches is finished. It counts as one request."""

import time
from collections.abc import Callable

import gevent

from chaos.load.exchange import Exchange
from chaos.load.response import Response

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


def poll(exchange: Exchange, head: bytes, new_response: Callable[[], Response]) -> None:
    """Work that stays pending past the deadline is a stall, like any wait for a first token."""
    pause = _FIRST_PAUSE
    exchange.run(head, b"")
    while _is_pending(exchange):
        if exchange.is_overdue():
            waited = time.monotonic() - exchange.started
            exchange.end, exchange.detail = "no-first-token", f"still pending after {waited:.0f} s"
            return
        exchange.end = "interrupted"
        gevent.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
        exchange.response = new_response()
        exchange.run(head, b"")


def _is_pending(exchange: Exchange) -> bool:
    reader = exchange.response.reader
    if exchange.end != "complete" or exchange.response.status != 200:
        return False
    reader.finish()
    return reader.is_pending and not (reader.error or reader.violations)
