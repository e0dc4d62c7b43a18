import pytest

from chaos import events
from chaos.checks.growth.trend_words import API_ONLY, overview
from chaos.events import ResourceSample, ResourceUsage
from chaos.scenario import Gate
from chaos.util.histogram import Histogram
from tests.checks.story import Story, found

GB = 10**9


def leaking(at, **fields):
    """2,000 bytes for each of 20 requests a second."""
    used = {"api": ResourceUsage(memory=GB + 40_000 * at), "engine": ResourceUsage(memory=GB)}
    return ResourceSample(at, used, {"api": ResourceUsage(memory=144_000_000)}, **fields)


def sound(at):
    return ResourceSample(at, {"api": ResourceUsage(memory=GB)})


def run(
    story,
    sample,
    start=100,
    end=1000,
    in_flight=lambda at: 16,
    latency=lambda at: 0.1,
    busiest=0,
    workload="chat",
):
    for at in range(start, end, 5):
        waits = Histogram()
        for index in range(30):
            waits.add(latency(at) * (0.5 + index / 30))
        counts = [events.Count(workload, "ok", "", 100)]
        tally = events.Tally(
            at, counts, in_flight=in_flight(at), exercised={"chat": 1}, first_token=waits
        )
        tally.effort.busiest = busiest
        story.tell(tally, sample(at))
    return story


def why_skipped(verdict):
    return {skip.name: skip.reason for skip in verdict.skipped}.get("leaks")


def test_a_leak_fails_the_run_with_its_rates_and_the_time_left():
    verdict = run(Story(), leaking).end()
    assert (verdict.verdict, found(verdict)) == ("fail", {"leak:memory:api": "error"})
    trend = next(trend for trend in verdict.trends if trend.shape == "growing")
    assert (trend.per_request, trend.per_hour, trend.seconds_to_limit) == (2000, 144e6, 3600)
    assert "144 MB an hour" in overview(verdict.trends)
    assert "2 KB a request. At that pace the limit is 1h away." in verdict.findings[0].summary


@pytest.mark.parametrize(
    ("workload", "end", "per_second", "severity"),
    [
        ("tools", 1000, 500_000, None),
        ("chat", 1000, 500_000, "error"),
        ("tools", 1000, 5_000_000, "error"),
        ("tools", 3000, 40_000, "error"),
    ],
)
def test_the_grammar_cache_excuses_only_what_it_could_hold(workload, end, per_second, severity):
    def sample(at):
        return ResourceSample(at, {"engine": ResourceUsage(memory=GB + per_second * at)})

    story = Story().tell(
        events.LoadStarted(100, "m", None, ["chat", workload], [], [], {}, ["tools"])
    )
    verdict = run(story, sample, end=end, workload=workload).end(at=end)
    assert found(verdict) == ({"leak:memory:engine": severity} if severity else {})
    assert ("compiled grammars" in (why_skipped(verdict) or "")) == (severity is None)


@pytest.mark.parametrize(
    ("workload", "per_second", "leaks"),
    [("images", 3_000_000, False), ("chat", 3_000_000, True), ("images", 20_000_000, True)],
)
def test_the_picture_cache_excuses_only_what_it_could_hold(workload, per_second, leaks):
    def sample(at):
        return ResourceSample(at, {"api": ResourceUsage(memory=GB + per_second * at)})

    load = events.LoadStarted(
        100, "m", None, [workload], [], [], {}, [], picture_workloads=["images"]
    )
    verdict = run(Story().tell(load), sample, end=1000, workload=workload).end(at=1000)
    assert list(found(verdict)) == ["leak:memory:api"] * leaks
    assert ("processed pictures" in (why_skipped(verdict) or "")) != leaks


@pytest.mark.parametrize(("declared", "leaks"), [([], ["leak:memory:engine"]), (["own"], [])])
def test_a_workload_declares_whether_it_fills_the_grammar_cache(declared, leaks):
    def sample(at):
        return ResourceSample(at, {"engine": ResourceUsage(memory=GB + 1_800_000 * at)})

    load = events.LoadStarted(100, "model", None, ["chat", "own"], [], [], {}, declared)
    assert list(found(run(Story().tell(load), sample, workload="own").end())) == leaks


@pytest.mark.parametrize(
    ("blocks", "role", "megabytes", "result"),
    [
        (131_072, "engine", 18, "pass"),
        (None, "engine", 18, "pass"),
        (2_000_000, "engine", 270, "pass"),
        (131_072, "engine", 60, "fail"),
        (2048, "engine", 18, "fail"),
        (0, "engine", 18, "fail"),
        (131_072, "api", 18, "fail"),
    ],
)
def test_the_prefix_cache_excuses_only_what_it_could_hold(blocks, role, megabytes, result):
    def sample(at):
        used = {role: ResourceUsage(memory=GB + megabytes * 1000 * at)}
        return ResourceSample(at, used, prefix_cache_blocks=blocks)

    verdict = run(Story(), sample).end()
    assert verdict.verdict == result
    assert ("prefix cache" in (why_skipped(verdict) or "")) == (result == "pass")


def test_a_sound_server_passes():
    verdict = run(Story(), sound).end()
    assert (verdict.verdict, found(verdict), why_skipped(verdict)) == ("pass", {}, None)


def test_a_short_run_has_not_enough_data():
    verdict = run(Story(), leaking, end=500).end(at=500)
    assert (found(verdict), verdict.trends) == ({}, [])
    assert why_skipped(verdict).startswith("Not enough data: a trend needs over 7m")


def test_without_process_figures_the_option_is_named():
    assert "--pid" in why_skipped(Story().busy().end())


def test_an_early_warning_fails_nothing_and_is_withdrawn_when_growth_ends():
    story = run(Story(strict=True), leaking)
    assert found(story.evaluator.verdict()) == {"leak:memory:api": "warning"}
    assert not story.evaluator.failing(story.evaluator.findings())
    full = leaking(1000).used
    assert found(run(story, lambda at: ResourceSample(at, full), 1000, 1400).end(at=1400)) == {}


@pytest.mark.parametrize(("limit", "result"), [(150, "pass"), (140, "fail")])
def test_the_gate_allows_a_slow_leak(limit, result):
    verdict = run(Story(strict=True, gate=Gate(leak_mb_per_hour=limit)), leaking).end()
    assert (verdict.verdict, list(found(verdict))) == (result, ["leak:memory:api"])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(leaking, sound, {}), (sound, leaking, {"leak:memory:api": "error"})],
)
def test_the_longest_lifetime_decides(first, second, expected):
    story = run(Story(), first, end=700).kill(700, 720)
    story = run(story, second, 720, 2000).kill(2000, 2020, number=2)
    verdict = run(story, first, 2020, 2100).end(at=2100)
    assert found(verdict) == expected
    assert {trend.lifetime for trend in verdict.trends} == {1, 2}


def test_fault_windows_are_left_out():
    story = run(Story(), sound, end=600).fire(600, name="hog", lethal=False, excuses=[])
    assert found(run(story, leaking, 600, 2000).heal(2000, name="hog").end(at=2000)) == {}


def test_growth_under_a_growing_load_is_only_a_warning():
    verdict = run(Story(), leaking, in_flight=lambda at: at // 10).end()
    assert found(verdict) == {"leak:memory:api": "warning"}


def test_figures_from_metrics_say_what_they_cover_and_never_mix_two_processes():
    verdict = run(Story(), lambda at: leaking(at, api_started=1)).end()
    assert API_ONLY in verdict.findings[0].summary
    assert API_ONLY in overview(verdict.trends)
    balanced = run(Story(), lambda at: leaking(at, api_started=at % 2)).end()
    assert why_skipped(balanced).startswith("Not enough data")


@pytest.mark.parametrize(
    ("sample", "signature"),
    [
        (lambda at: events.ProbeSample(at, tasks=at), "leak:tasks:server"),
        (
            lambda at: events.QuietPoint(
                at, "idle", sample=events.ServerSample(at, 0, 0, at / 1e4)
            ),
            "leak:idle-kv:server",
        ),
        (
            lambda at: ResourceSample(at, {"api": ResourceUsage(descriptors=at + 9, sockets=at)}),
            "leak:sockets:api",
        ),
        (
            lambda at: ResourceSample(at, {"worker": ResourceUsage(gpu_memory=at * 10**6)}),
            "leak:gpu-memory:worker",
        ),
    ],
)
def test_other_leaks(sample, signature):
    assert found(run(Story(), sample).end()) == {signature: "error"}


def test_latency_drift_is_a_warning():
    verdict = run(Story(), sound, latency=lambda at: at / 1000).end()
    assert verdict.verdict == "pass"
    assert found(verdict)["drift:first-token-p50"] == "warning"


def test_drift_is_not_judged_while_the_tester_is_saturated():
    def drifts(busiest):
        verdict = run(Story(), sound, latency=lambda at: at / 1000, busiest=busiest).end()
        return any(signature.startswith("drift:") for signature in found(verdict))

    assert (drifts(0.5), drifts(0.99)) == (True, False)
