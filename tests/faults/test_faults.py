from random import Random

import anyio
import pytest

from chaos.faults import FAULTS, FaultContext, MissedError
from chaos.scenario import Duration, FaultChoice
from chaos.target.processes import is_alive
from chaos.target.server import Server
from chaos.util.errors import UsageError
from tests.harness import wait_until
from tests.mock.harness import as_process


def fault(name, **fields):
    return FAULTS[name](FaultChoice(name, **fields))


def reach(pid):
    return FaultContext(Server(pid), None, None, Random(1))


@pytest.mark.parametrize("act", ["fin", "rst"])
def test_a_disconnect_is_a_plan_for_the_load(act):
    plan = fault(f"disconnect-{act}", share=0.5, options={"phases": ["token"]}).plan()
    assert (plan.act, plan.phases, plan.share) == (act, ("token",), 0.5)


@pytest.mark.parametrize(
    ("name", "fields", "why"),
    [
        ("disconnect-fin", {"every": Duration(1)}, "has no schedule"),
        ("disconnect-fin", {"options": {"phase": []}}, "phases"),
        ("kill-engine", {"share": 0.1}, "has no `share`"),
        ("kill-engin", {}, "Did you mean 'kill-engine'"),
    ],
)
def test_a_fault_refuses_what_does_not_apply_to_it(name, fields, why):
    with pytest.raises(UsageError, match=why):
        fault(name, **fields)


def test_kill_engine_needs_a_process_tree():
    assert "--pid" in fault("kill-engine").why_unavailable(reach(None))


def test_kill_engine_hits_only_the_engine_under_the_pid():
    kill = fault("kill-engine")
    with as_process("--defect", "lying-health") as mock:
        engine = mock.engine()
        hit = anyio.run(kill.inject, reach(mock.process.pid))
        assert hit == f"SIGKILL to VLLM::EngineCore (pid {engine.pid})"
        wait_until(lambda: not is_alive(engine))
        with pytest.raises(MissedError, match="no EngineCore process"):
            anyio.run(kill.inject, reach(mock.process.pid))
        assert mock.process.poll() is None
