"""An operator's actions, against the mock and without a run."""

import json
import signal
from contextlib import closing, suppress
from functools import partial
from random import Random

import anyio
import pytest

from chaos.events import ActionFailed
from chaos.faults import FAULTS, FaultContext, MissedError
from chaos.faults.operator import UndoError
from chaos.run.operator_routes import find_operator_routes
from chaos.scenario import FaultChoice
from chaos.target.api import Reply, ServerApi
from chaos.target.guardian import Guardian
from chaos.target.server import Server
from chaos.wire import Endpoint
from tests.harness import soak, soaking, wait_until
from tests.mock.harness import COMPLETIONS, as_process, in_thread

ONE_TOKEN = {"prompt": "Hi", "max_tokens": 1}
SUSPENSIONS = ["pause-abort", "pause-wait", "pause-keep", "sleep", "resume-while-asleep"]


class Duties(list):
    """In place of the guardian: what it would still do."""

    def entrust(self, duty):
        self.append(duty)
        return lambda: self.remove(duty)


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr("chaos.faults.own_streams._STREAMS", 4)
    monkeypatch.setattr("chaos.faults.own_streams._CLEARLY_RUNNING", 0.2)
    monkeypatch.setattr("chaos.faults.pauses._COUNTER_LAG", 0.05)


def mock(*defects, **settings):
    return in_thread(**{"dev_mode": True, "token_interval": "20ms", "defect": defects} | settings)


def fault(name, **options):
    return FAULTS[name](FaultChoice(name, options=options))


def against(server, job, guardian=None, headers=None):
    """What `job` recorded, by kind and route."""
    told = []

    async def run():
        api = ServerApi(Endpoint(f"http://127.0.0.1:{server.port}", headers=headers or {}), 20, {})
        api.model = "mock"
        duties = Duties() if guardian is None else guardian
        reach = FaultContext(Server(), api, duties, Random(1), record=told.append)
        try:
            await find_operator_routes(reach)
            await job(reach)
        finally:
            await api.close()

    anyio.run(run)
    return {
        f"{one.kind.removeprefix('operator:')} {one.route}"
        if isinstance(one, ActionFailed)
        else f"skipped {one.name}"
        for one in told
    }


async def fire(reach, one, seconds=0.2):
    assert one.why_unavailable(reach) is None
    one.aim(reach)
    try:
        await one.inject(reach)
        await one.hold(reach, seconds)
    finally:
        with anyio.CancelScope(shield=True):
            await one.heal(reach)


def is_running(server):
    return server.send("/is_sleeping") == (200, b'{"is_sleeping":false}')


def test_a_sound_server_passes_each_action_and_is_left_as_it_was():
    async def job(reach):
        for name in [*SUSPENSIONS, "abort-requests", "reset-caches"]:
            await fire(reach, fault(name))
            assert reach.guardian == []
            assert (await reach.api.one_token(20)).ok

    with mock() as server:
        assert against(server, job) == set()


@pytest.mark.parametrize(
    ("defect", "name", "problem"),
    [
        ("pause-fails", "pause-keep", "call-failed /pause"),
        ("pause-unreported", "pause-wait", "wrong-state /pause"),
        ("pause-ignored", "pause-keep", "runs-while-paused /pause"),
        ("pause-refuses", "pause-keep", "not-queued /pause"),
        ("runs-asleep", "resume-while-asleep", "runs-while-asleep /resume"),
        ("abort-half", "abort-requests", "not-aborted /abort_requests"),
        ("stale-prefix-cache", "reset-caches", "cache-not-reset /reset_prefix_cache"),
    ],
)
def test_a_defect_is_found(defect, name, problem):
    with mock(defect) as server:
        # On a busy machine, a short pause may be over before the server answers.
        tries = (against(server, partial(fire, one=fault(name), seconds=s)) for s in (0.3, 3, 20))
        assert next(filter(None, tries), None) == {problem}
        assert is_running(server)


@pytest.mark.parametrize(
    ("hits", "outcome"),
    [
        (["0.0", "0.0"], "cache-not-reset"),
        (["9e+06", "9e+06"], "cache-not-reset"),
        (["9.0", "1.5e+03"], "skipped"),
        (["9.0", 503], "skipped"),
        ([404, 404], "cache-not-reset"),
    ],
)
def test_a_prompt_that_a_kv_connector_may_have_given_back_is_no_failed_reset(hits, outcome):
    name = 'vllm:external_prefix_cache_hits_total{engine="0",model_name="a 1"}'
    replies = (Reply(200, f"{name} {n}\n".encode()) if type(n) is str else Reply(n) for n in hits)

    async def metrics(_):
        return next(replies)

    async def job(reach):
        reach.api.get = metrics
        await fire(reach, fault("reset-caches"))

    with mock("stale-prefix-cache") as server:
        assert [one.split()[0] for one in against(server, job)] == [outcome]


def test_a_faults_own_streams_are_counted_so_that_no_router_gets_the_credit():
    async def job(reach):
        await fire(reach, fault("abort-requests"))
        assert reach.api.sent == 4

    with mock() as server:
        against(server, job)


def test_a_pause_that_is_not_undone_is_reported_and_stays_with_the_guardian():
    async def job(reach):
        with pytest.raises(UndoError):
            await fire(reach, fault("pause-keep"))
        assert [[post.path for post in duty.posts] for duty in reach.guardian] == [["/resume"]]

    with mock("resume-ignored") as server:
        assert against(server, job) == {"wrong-state /resume"}


def test_a_pause_that_ends_inside_a_sleep_does_not_run_the_sleeping_model():
    async def job(reach):
        async with anyio.create_task_group() as group:
            group.start_soon(fire, reach, fault("sleep", mode="keep"), 1)
            group.start_soon(fire, reach, fault("pause-wait"), 0.1)
        assert reach.guardian == []

    with mock("runs-asleep") as server:
        assert against(server, job) == set()
        assert is_running(server)


def test_a_request_that_is_aborted_during_a_pause_was_not_served():
    async def job(reach):
        async with anyio.create_task_group() as group:
            group.start_soon(fire, reach, fault("pause-keep"), 1)
            await anyio.sleep(0.5)
            await fire(reach, fault("abort-requests"))

    with mock() as server:
        assert against(server, job) == set()


def test_no_resume_is_sent_into_another_pause():
    async def job(reach):
        pause = fault("pause-keep")
        await pause.inject(reach)
        async with anyio.create_task_group() as group:
            group.start_soon(pause.hold, reach, 0.5)
            with pytest.raises(MissedError, match="another pause"):
                await fire(reach, fault("resume-while-asleep"))
        await pause.heal(reach)

    with mock("runs-asleep") as server:
        assert against(server, job) == set()
        assert is_running(server)


def test_the_guardian_wakes_a_server_that_was_left_asleep():
    with mock() as server:
        with closing(Guardian()) as guardian:
            against(server, fault("sleep", mode="keep").inject, guardian)
            assert not is_running(server)
        assert server.send(COMPLETIONS, ONE_TOKEN)[0] == 200


def test_the_guardian_wakes_a_paused_sleeper_before_it_resumes_it():
    async def job(reach):
        await fault("sleep", mode="keep").inject(reach)
        await fault("pause-keep").inject(reach)
        paths = [post.path for duty in reversed(reach.guardian) for post in duty.posts]
        assert paths[:2] == ["/wake_up", "/resume"]

    with mock() as server:
        against(server, job)


def break_the_way(api, reply, calls):
    operate, left = api.operate, iter(range(calls))

    async def broken(*args, **named):
        return await operate(*args, **named) if next(left, None) is None else reply

    api.operate = broken


@pytest.mark.parametrize("reply", [Reply(failure="refused"), Reply(503, b"no healthy upstream")])
@pytest.mark.parametrize("name", ["pause-keep", "reload-adapter"])
def test_a_short_break_of_the_way_to_the_server_does_not_stop_the_undoing(name, reply, monkeypatch):
    async def job(reach):
        (one := fault(name)).aim(reach)
        await one.inject(reach)
        break_the_way(reach.api, reply, calls=3)
        await one.heal(reach)
        assert reach.guardian == []

    monkeypatch.setattr("chaos.faults.operator._RETRY", 0)
    with mock(lora_modules=["a"]) as server:
        assert against(server, job) == set()
        assert (is_running(server), list(adapters(server))) == (True, ["mock", "a"])


def test_a_paused_server_that_is_out_of_reach_stays_with_the_guardian(monkeypatch):
    async def job(reach):
        await (pause := fault("pause-keep")).inject(reach)
        break_the_way(reach.api, Reply(failure="refused"), calls=100)
        await pause.heal(reach)
        assert [[post.path for post in duty.posts] for duty in reach.guardian] == [["/resume"]]

    monkeypatch.setattr("chaos.faults.operator.UNDO_LIMIT", 0)
    with mock() as server:
        against(server, job)


def adapters(server):
    return {card["id"]: card["root"] for card in json.loads(server.send("/v1/models")[1])["data"]}


def test_an_adapter_comes_back_as_it_was_even_if_the_tester_does_not():
    with mock(lora_modules=["a=/weights/a"]) as server:
        before, reload = adapters(server), fault("reload-adapter")
        assert against(server, lambda reach: fire(reach, fault("reload-adapter"))) == set()
        assert adapters(server) == before

        async def leave_it(reach):
            assert reload.aim(reach) == "a"
            await reload.inject(reach)

        with closing(Guardian()) as guardian:
            against(server, leave_it, guardian)
            assert list(adapters(server)) == ["mock"]
        assert adapters(server) == before


@pytest.mark.parametrize(
    ("defect", "problem"),
    [
        ("adapter-not-loaded", "adapter-not-served /v1/load_lora_adapter"),
        ("adapter-not-unloaded", "adapter-still-served /v1/unload_lora_adapter"),
    ],
)
def test_a_server_that_cannot_change_adapters_keeps_its_own(defect, problem):
    async def job(reach):
        with suppress(UndoError):
            await fire(reach, fault("reload-adapter"))

    with mock(defect, lora_modules=["a"]) as server:
        assert against(server, job) == {problem}
        assert "a" in adapters(server)


def test_a_server_without_the_routes_is_told_what_it_needs():
    async def job(reach):
        assert "VLLM_SERVER_DEV_MODE=1" in fault("sleep").why_unavailable(reach)
        assert "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1" in fault("reload-adapter").why_unavailable(
            reach
        )

    with mock(dev_mode=False) as server:
        against(server, job)


def test_a_url_that_may_be_a_balancer_gets_no_action():
    async def job(reach):
        assert "--direct-url" in fault("pause-abort").why_unavailable(reach)

    with mock(without=["metrics"]) as server:
        against(server, job)


UNDER_LOAD = """
duration = "10s"
users = 4
workloads = { chat = 2, completions = 1, responses = 1, tools = 1 }
faults = [
  { name = "reset-caches", at = "1s" },
  { name = "reload-adapter", at = "1s", lasts = "200ms", overlap = true },
  { name = "pause-wait", at = "1s", lasts = "200ms" },
  { name = "pause-abort", at = "2s", lasts = "200ms" },
  { name = "sleep", at = "3s", lasts = "1s", mode = "keep" },
  { name = "pause-keep", at = "3s", lasts = "200ms", overlap = true },
  { name = "abort-requests", at = "3s", overlap = true },
]
"""


@pytest.mark.slow
def test_a_sound_server_under_load_is_blamed_for_nothing(tmp_path):
    (tmp_path / "scenario.toml").write_text(UNDER_LOAD)
    options = "--dev-mode", "--data-parallel-size", "2", "--lora-modules", "a"
    with as_process(*options, "--token-interval", "5ms") as server:
        run = soak(tmp_path, "scenario.toml", "--url", server.url)

    assert run.signatures() == set(), run.output
    assert run.verdict["faults"]["reset-caches"], run.output


@pytest.mark.slow
@pytest.mark.full
def test_a_killed_tester_leaves_no_server_paused(tmp_path):
    text = 'workloads = { chat = 1 }\nfaults = [{ name = "pause-keep", at = "1s", lasts = "5m" }]'
    (tmp_path / "scenario.toml").write_text(text)
    with mock() as server:
        url = f"http://127.0.0.1:{server.port}"
        with soaking(tmp_path, "scenario.toml", "--url", url, "--users", "1") as run:
            wait_until(lambda: not is_running(server), 120)
            run.process.send_signal(signal.SIGKILL)
            wait_until(lambda: is_running(server))
