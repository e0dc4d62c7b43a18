from types import SimpleNamespace

import anyio

from chaos.faults.schedule import Due
from chaos.run.injector import Injector
from chaos.scenario import FaultChoice


def injector_at(run_clock):
    history = SimpleNamespace(is_serving=True, scenario=SimpleNamespace(duration=10))
    recorder = SimpleNamespace(history=history, state=SimpleNamespace(last_fault=0, next_place=0))
    return Injector(None, recorder, run_clock, None)


def test_a_run_that_is_resumed_past_its_time_waits_for_its_schedule():
    injector = injector_at(SimpleNamespace(elapsed=11))
    assert injector.is_catching_up
    anyio.run(injector.follow, iter([]))
    assert not injector.is_catching_up


def test_a_run_does_not_wait_for_ever_for_a_fault_that_is_stuck():
    run_clock = SimpleNamespace(elapsed=9)
    injector = injector_at(run_clock)
    injector._await_turn = lambda _: anyio.lowlevel.checkpoint()
    injector._fire = lambda *_: anyio.sleep_forever()

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(injector.follow, iter([Due(9, FaultChoice("pause-wait"))]))
            await anyio.wait_all_tasks_blocked()
            waits = []
            for elapsed in (11, 600, 1000):
                run_clock.elapsed = elapsed
                waits.append(injector.is_catching_up)
            group.cancel_scope.cancel()
        return waits

    assert anyio.run(main) == [True, True, False]
