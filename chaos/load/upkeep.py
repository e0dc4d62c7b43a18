"""What every Locust process of ours does for its own health."""

import gc

import gevent

from chaos.util import heap


def keep_heap_tidy() -> None:
    # A full collection would otherwise block the event loop to walk every module.
    gc.freeze()
    while True:
        gevent.sleep(heap.INTERVAL)
        heap.tidy()
