from contextlib import asynccontextmanager
from random import Random

import anyio
import pytest

from chaos.faults import FAULTS, FaultContext, MissedError, tool_server
from chaos.scenario import FaultChoice
from chaos.target.guardian import Guardian
from chaos.toolserver.conversation import FAILURE
from chaos.toolserver.handle import LaunchedToolServer
from tests.toolserver.client import call, ledger_shows, session_with

pytestmark = pytest.mark.anyio


def reach_of(*companions):
    return FaultContext(None, None, None, Random(0), companions=companions)


@asynccontextmanager
async def struck_call(tools, name, **options):
    """Yields the list that gets the result of a call that the fault has struck."""
    fault, reach = FAULTS[name](FaultChoice(name, options=options)), reach_of(tools)
    results, has_struck = [], anyio.Event()

    async def inject():
        await fault.inject(reach)
        has_struck.set()

    async def make_call():
        results.append(await call(session))

    async with session_with(tools, name) as session, anyio.create_task_group() as group:
        group.start_soon(inject)
        await ledger_shows(tools, lambda page: page.struck)
        group.start_soon(make_call)
        await has_struck.wait()
        try:
            yield results
        finally:
            await fault.heal(reach)
    async with session_with(tools) as session:
        assert await call(session) == "42"


async def test_a_dropped_session_fails_its_call_and_leaves_the_ledger(tools):
    async with struck_call(tools, "drop-tool-session") as results:
        assert await ledger_shows(tools, lambda page: not page.open_sessions, prefix="drop")

    assert results == ["raised: Connection closed"]


@pytest.mark.parametrize(
    ("name", "options"), [("stall-tool-server", {}), ("slow-tool-server", {"delay": "1h"})]
)
async def test_a_held_call_is_answered_when_the_fault_is_over(tools, name, options):
    async with struck_call(tools, name, **options) as results:
        assert [entry.fault for entry in (await tools.read(prefix=name)).oldest_open] == [name]
        assert results == []

    assert results == ["42"]


async def test_a_slow_call_is_answered_while_the_fault_lasts(tools):
    async with struck_call(tools, "slow-tool-server", delay="10ms"), session_with(tools) as session:
        assert await call(session) == "42"


async def test_calls_fail_in_both_ways(tools):
    async with struck_call(tools, "fail-tool-calls") as results, session_with(tools) as session:
        second = await call(session)

    assert [*results, second] == [f"raised: {FAILURE}", f"error: {FAILURE}"]


@pytest.mark.slow
async def test_a_killed_server_comes_back_on_its_port():
    tools = LaunchedToolServer(guardian := Guardian())
    try:
        await tools.start()
        before = await tools.read()
        async with struck_call(tools, "kill-tool-server") as results:
            pass
        assert results == ["raised: Connection closed"]
        assert (await tools.read()).instance != before.instance
    finally:
        await tools.stop()
        guardian.close()


async def test_a_fault_that_meets_no_call_has_missed(tools, monkeypatch):
    monkeypatch.setattr(tool_server, "PATIENCE", 0.05)
    fault = FAULTS["fail-tool-calls"](FaultChoice("fail-tool-calls"))

    with pytest.raises(MissedError, match="No call reached"):
        await fault.inject(reach_of(tools))
    await fault.heal(reach_of(tools))


def test_each_says_what_it_lacks(tools):
    kill, drop = (
        FAULTS[name](FaultChoice(name)) for name in ("kill-tool-server", "drop-tool-session")
    )

    assert "that the soak starts" in kill.why_unavailable(reach_of(tools))
    assert "--tool-server" in drop.why_unavailable(reach_of())
    assert drop.why_unavailable(reach_of(tools)) is None
