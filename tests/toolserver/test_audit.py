"""From the ledger to findings, and from a fault to its excuses."""

import pytest

from chaos import events
from chaos.checks.tool_sessions import NO_CALLS, NO_LEDGER
from chaos.monitors.recorder import Recorder
from chaos.run.tool_companion import Audit
from chaos.state.outcome_classifier import OutcomeClassifier
from chaos.util import clock
from chaos.wire import Attempt, Batch
from chaos.workloads.mcp import REQUEST_ID_PREFIX
from tests.toolserver.client import call, ledger_shows, session_with

pytestmark = pytest.mark.anyio
OURS = f"{REQUEST_ID_PREFIX}1"


def under_load(**more):
    recorder = Recorder()
    recorder.record(events.ServerUp(clock.now()))
    recorder.record(
        events.LoadStarted(
            clock.now(),
            "m",
            None,
            ["mcp", "chat"],
            [],
            ["workload mcp"],
            tool_server_workloads=["mcp"],
            **more,
        )
    )
    return recorder


def counts(recorder):
    return {finding.signature: finding.count for finding in recorder.evaluator.findings()}


async def test_only_our_own_session_at_a_quiet_point_is_a_finding_and_only_once(tools):
    audit = Audit(tools, recorder := under_load())
    await audit.begin()
    async with session_with(tools), session_with(tools, "resp_other"), session_with(tools, OURS):
        assert await audit.read() == 1
        assert counts(recorder) == {}
        await audit.read(is_quiet=True)
        await audit.read(is_quiet=True)

    assert counts(recorder) == {"tool-sessions:left-open": 1}
    assert OURS in recorder.evaluator.findings()[0].evidence[0]
    assert await ledger_shows(tools, lambda page: not page.open_sessions)


async def test_a_session_from_before_a_restart_is_not_blamed(tools, monkeypatch):
    audit = Audit(tools, recorder := under_load())
    async with session_with(tools, OURS):
        await ledger_shows(tools, lambda page: page.oldest_open[-1].age, prefix=OURS)
        recorder.record(events.ServerUp(now := clock.now()))
        monkeypatch.setattr(clock, "now", lambda: now)

        assert await audit.read(is_quiet=True) == 0


@pytest.mark.parametrize("calls", [0, 1])
async def test_a_run_is_in_doubt_unless_a_call_reached_the_server(tools, calls):
    async with session_with(tools) as session:
        await call(session)
        audit = Audit(tools, recorder := under_load())
        await audit.begin()
        for _ in range(calls):
            await call(session)
    await audit.read()
    recorder.record(events.RunEnded(clock.now(), "completed"))

    assert (NO_CALLS in recorder.evaluator.verdict().reasons) == (calls == 0)


def test_without_a_ledger_the_check_is_skipped_with_the_option():
    assert NO_LEDGER in [skip.reason for skip in under_load().evaluator.verdict().skipped]
    assert NO_LEDGER not in [skip.reason for skip in Recorder().evaluator.verdict().skipped]


def test_a_fault_excuses_only_the_workloads_that_it_names():
    recorder = under_load(excuses_only={"drop": ["mcp"]})
    recorder.record(events.FaultFired(at := clock.now(), 1, "drop", excuses=["cut"]))
    classifier = OutcomeClassifier(recorder.history)
    cuts = [Attempt(name, name, "chat", at, at, at + 1, "cut") for name in ("mcp", "chat")]
    classifier.take(Batch(at, cuts))

    tally = classifier.settle(at + 10, at + 10)

    assert {c.workload: c.outcome for c in tally.counts} == {"mcp": "excused", "chat": "failed"}
