import pytest

from chaos.embedded.thread_pool import ThreadPool, _OpenCall
from chaos.scenario import Timeouts
from chaos.wire import Batch


@pytest.mark.parametrize(("last_outputs", "is_counted"), [((1, 3), False), ((1,), True)])
def test_a_slow_start_covers_a_passed_call_only_while_others_wait_too(last_outputs, is_counted):
    timeouts = Timeouts()
    pool = ThreadPool(None, timeouts, None)
    pool._served_since = 2
    for at in last_outputs:
        pool.open_calls[at] = _OpenCall(call=None, thread=at, started=0, last_progress=at)
    pool._keep_deadlines(timeouts.stall / 2, Batch(0))
    assert (pool.open_calls[1].silent_for > 0) == is_counted
