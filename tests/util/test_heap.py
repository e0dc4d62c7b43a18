import gc
import weakref

from chaos.util import heap


class Knot:
    pass


def test_an_old_cycle_is_freed():
    knot = Knot()
    knot.itself, watcher = knot, weakref.ref(knot)
    gc.collect()  # Now it is in the oldest generation.
    del knot
    gc.collect(1)
    assert watcher() is not None
    heap.tidy()
    assert watcher() is None
