"""One engine among several."""

import subprocess
import sys
from random import Random

import anyio
import pytest

from chaos import events
from chaos.faults import FAULTS, FaultContext
from chaos.monitors.engines import EngineMonitor
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.metrics import parse_metrics, watch_metrics
from chaos.monitors.recorder import Recorder, until
from chaos.scenario import Duration, FaultChoice, Timeouts
from chaos.target.api import ServerApi
from chaos.target.processes import ProcessTree
from chaos.target.server import Server
from chaos.util import clock
from chaos.wire import Endpoint
from tests.checks.story import Story, attempt, found
from tests.harness import wait_until
from tests.mock.harness import in_thread

METRICS = b"""
vllm:num_requests_running{engine="0",model_name="m"} 3.0
vllm:num_requests_running{model_name="m",engine="1"} 0
vllm:generation_tokens_total{engine="0",model_name="m"} 70.0
vllm:generation_tokens_total{model_name="m",engine="1"} 5
"""


def test_each_engine_has_its_own_gauges():
    sample = parse_metrics(METRICS, 0)
    assert (sample.running, sample.generated_tokens) == (3, 75)
    assert sample.engines == {
        "0": events.EngineGauges(running=3, generated_tokens=70),
        "1": events.EngineGauges(running=0, generated_tokens=5),
    }
    assert parse_metrics(METRICS.replace(b'"1"', b'"0"'), 0).engines == {}


def test_an_idle_engine_is_asked_and_a_hung_one_is_named():
    recorder, liveness = Recorder(), LivenessState(in_flight=1)
    for event in events.Listening(clock.now()), events.ServerUp(clock.now()):
        recorder.record(event)
    timeouts = Timeouts(stall=Duration(5), slow_start=Duration(5))

    def has_answered():
        sample = recorder.state.sample
        return sample and all(gauges.generated_tokens for gauges in sample.engines.values())

    async def watch(url):
        api = ServerApi(Endpoint(url), 20, {})
        monitor = EngineMonitor(api, recorder, liveness, timeouts, lambda: True)
        async with anyio.create_task_group() as group:
            group.start_soon(watch_metrics, api, recorder, liveness)
            group.start_soon(monitor.run)
            assert await until(has_answered, 60)
            assert recorder.history.outage is None
            # The defect spares one-token requests, and waits for this one.
            await api.long_answer(2, False, True, {"X-data-parallel-rank": "0"})
            assert await until(lambda: recorder.history.outage, 60)
            group.cancel_scope.cancel()
        await api.close()

    with in_thread(data_parallel_size=2, defect=["hang-one-engine"]) as server:
        anyio.run(watch, f"http://127.0.0.1:{server.port}")
    sign = recorder.history.outage.signs["hang"]
    assert sign.engines == ["1"]
    assert "/health_generate names it too" in sign.detail


def test_the_finding_names_the_rank():
    sign = events.OutageSignal(200, "hang", "Engine 3 did no work.", engines=["3"])
    verdict = Story().busy().tell(sign).back(260).end()
    assert found(verdict) == {"hang:one-engine": "error"}
    assert "engine 3 hung" in verdict.findings[0].summary


@pytest.mark.parametrize(("other_queue", "outcome"), [(0, "excused"), (9, "failed")])
def test_a_request_may_be_passed_by_one_in_a_shorter_queue(other_queue, outcome):
    story = Story()
    for at in range(200, 260):
        gauges = [events.EngineGauges(1, queue, generated_tokens=at) for queue in (9, other_queue)]
        sample = events.ServerSample(
            at, 2, 9, generated_tokens=at, engines=dict(zip("01", gauges, strict=True))
        )
        story.classifier.stalls.note_sample(sample)
    story.requests(attempt(255), attempt(260, "no-first-token", last_progress=200))
    assert {result for result, _ in story.settle(270)} == {"ok", outcome}


def test_the_rust_frontend_is_the_api_server_and_a_title_may_have_any_prefix():
    def child(*words):
        return f"subprocess.Popen({list(words)!r}, executable='cat', stdout=-3, stderr=-3)"

    # `cat` finds no such files, and then reads the input that it shares with its parent.
    children = child("/lib/vllm/vllm-rs", "frontend", "-"), child("prod::EngineCore_DP1")
    code = f"import subprocess; [one.wait() for one in ({', '.join(children)})]"
    with subprocess.Popen([sys.executable, "-S", "-c", code], stdin=subprocess.PIPE) as launcher:
        tree = ProcessTree(launcher.pid)
        [engine] = wait_until(lambda: tree.with_role("engine"))
        [api] = tree.with_role("api")
        assert (api.cmdline()[1], engine.cmdline()) == ("frontend", ["prod::EngineCore_DP1"])
        assert tree.has_rust_frontend
        reach = FaultContext(Server(launcher.pid), None, None, Random(1))
        picked = [FAULTS[n](FaultChoice(n)).pick(reach).pid for n in ("kill-api", "term-api")]
        assert picked == [api.pid, launcher.pid]
