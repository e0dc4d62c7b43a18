import errno
import os
import signal
from types import SimpleNamespace

import anyio
import pytest

from chaos.hunt.entry import _run
from chaos.hunt.rounds import _NotedSignals
from chaos.run.runner import hold_signals


@pytest.fixture(autouse=True)
def own_sigterm():
    before = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    ("error", "said"),
    [(OSError(errno.ENOSPC, "No space"), "No space"), (KeyError("ours"), "The tester failed")],
)
def test_a_failure_of_ours_stops_the_hunt_and_leaves_it_its_page(error, said):
    def run():
        raise error

    assert said in _run(SimpleNamespace(run=run))


def test_sigterm_between_rounds_stops_the_hunt_and_leaves_it_its_page():
    signal.signal(signal.SIGTERM, lambda *_: None)
    assert "signal" in _run(SimpleNamespace(run=lambda: signal.raise_signal(signal.SIGTERM)))


def test_a_signal_that_comes_as_a_round_cleans_up_is_noticed():
    async def main():
        with hold_signals() as held:
            signals = _NotedSignals(held)
            before = await signals.has_any()
            os.kill(os.getpid(), signal.SIGTERM)
            return before, await signals.has_any()

    assert anyio.run(main) == (False, True)
