from contextlib import ExitStack

import anyio
import pytest

from chaos import events
from chaos.config.settings import settings_from
from chaos.core.options import Options
from chaos.run.driver import Driver, RunEnd
from chaos.run.resume import Past
from chaos.run.runner import Runner, hold_signals
from chaos.target.processes import is_alive
from chaos.util.errors import UsageError
from tests.harness import clean_env, mock_command

pytestmark = pytest.mark.slow
BROKE = [RunEnd("broke", "the tester failed.")]


@pytest.mark.parametrize(
    ("error", "has_begun", "expected"),
    [
        (None, True, [RunEnd("completed")]),
        (KeyError("ours"), False, BROKE),
        (UsageError("late"), True, BROKE),
        (UsageError("early"), False, "early"),
    ],
)
def test_however_a_driver_ends_the_end_is_recorded_and_the_server_is_stopped(
    error, has_begun, expected
):
    settings = settings_from(Options(workloads="chat", server_command=mock_command()), clean_env())
    recorded, processes = [], []

    class Brief(Driver):
        sends_load = False

        async def drive(self):
            self.has_begun = has_begun
            processes.extend(self.run.target.server.tree.members())
            if error:
                raise error
            return RunEnd("completed")

    async def run():
        with hold_signals() as signals, ExitStack() as resources, anyio.fail_after(120):
            runner = Runner([settings], signals, resources, Past())
            runner.runs[0].recorder.listeners.append(recorded.append)
            try:
                return await runner.run([Brief(runner.runs[0])])
            except UsageError as refusal:
                return str(refusal)

    assert anyio.run(run) == expected
    assert isinstance(recorded[-1], events.RunEnded)
    assert any(isinstance(one, events.TesterError) for one in recorded) == (expected == BROKE)
    assert processes
    assert not any(map(is_alive, processes))
