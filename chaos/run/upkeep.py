"""What a conductor or a watcher does for its own health."""

import gc

from chaos import heap
from chaos.watch.recorder import next_tick


async def keep_heap_tidy() -> None:
    gc.freeze()
    while True:
        await next_tick(heap.INTERVAL)
        heap.tidy()
