"""What the verdict says of the KV cache, of speculation and of GPU memory."""

import pytest

from chaos.evaluate.cache_use import CacheUse, Speculation
from chaos.events import (
    CacheFillEnded,
    CacheFillStarted,
    LoadStarted,
    ResourceSample,
    ResourceUsage,
    ServerSample,
)
from chaos.monitors.metrics import parse_metrics
from chaos.monitors.recorder import Recorder
from chaos.report.words import cache_lines
from tests.checks.story import Story, attempt, found, refusal


def sample(at, preemptions, *shares, drafts=0):
    lines = [f'vllm:kv_cache_usage_perc{{engine="{n}"}} {share}' for n, share in enumerate(shares)]
    lines.append(f"vllm:num_preemptions_total {preemptions}")
    lines.append(f'vllm:spec_decode_num_draft_tokens_total{{engine="0"}} {drafts}')
    lines.append(f'vllm:spec_decode_num_accepted_tokens_total{{engine="0"}} {drafts // 4}')
    lines.append('vllm:spec_decode_num_accepted_tokens_per_pos_total{position="0"} 99')
    return parse_metrics("\n".join(lines).encode(), at)


def skips(verdict):
    return {skip.name: skip.reason for skip in verdict.skipped}


def pressed(*events):
    load = LoadStarted(100, "model", None, ["chat"], [], [], cache_workload="chat")
    return Story().tell(load, sample(101, 5, 0.1), *events).busy()


def test_the_fullest_engine_counts_and_earlier_preemptions_do_not():
    assert Story().end().kv_cache is None
    story = Story().tell(
        sample(101, 50, 0.1, 0.2), sample(111, 57, 0.8, 0.7), sample(121, 57, 0, 0)
    )
    assert story.end().kv_cache == CacheUse(0.8, 7)


def test_what_another_replica_behind_a_balancer_preempted_earlier_is_no_pressure():
    def scraped(at, started, preemptions):
        return ServerSample(at, 1, preemptions=preemptions, fullest_kv=0.1, started=started)

    story = Story().tell(scraped(101, 50, 0), scraped(111, 20, 500), scraped(121, 50, 0))
    assert story.evaluator.verdict().kv_cache.preemptions == 0
    assert story.tell(scraped(131, 20, 503)).end().kv_cache.preemptions == 3


def test_speculation_and_the_longest_sequence_are_stated_across_a_restart():
    story = Story().tell(sample(101, 0, 0.1, drafts=400), sample(111, 0, 0.1, drafts=1000))
    story.kill(120, 130).tell(sample(131, 0, 0.1, drafts=200))
    verdict = story.requests(attempt(140, tokens=5000), attempt(141, tokens=70)).end()
    assert (verdict.speculation, verdict.longest_sequence) == (Speculation(800, 200), 5000)
    assert "Speculation: 25% of 800 draft tokens accepted" in cache_lines(verdict)


def test_a_peak_and_preemptions_between_the_journals_samples_are_not_lost():
    recorder = Recorder()
    for second, (count, used, running) in enumerate(
        [(0, 0.1, 4), (0, 0.97, 9), (2, 0.5, 9), (3, 0.5, 9), (5, 0.0, 0)]
    ):
        recorder.record(ServerSample(second, running, preemptions=count, fullest_kv=used))
    assert recorder.evaluator.verdict().kv_cache == CacheUse(0.97, 5)


@pytest.mark.parametrize(
    ("events", "result", "said"),
    [
        ([sample(111, 6, 0.6)], "pass", None),
        ([], "inconclusive", "too short"),
        ([CacheFillEnded(200, "timed-out", 0.4, 90)], "inconclusive", "at most 40% full"),
        ([CacheFillEnded(200, "timed-out", 0.98, 90)], "pass", "preempted nothing"),
        ([CacheFillEnded(200, "sequence-limit", 0.1, 8)], "pass", "ran 8 sequences"),
    ],
)
def test_pressure_must_meet_a_limit_and_an_untested_preemption_is_stated(events, result, said):
    verdict = pressed(*events).end()
    assert (verdict.verdict, bool(verdict.workloads["chat"])) == (result, result == "pass")
    words = skips(verdict).get("preemption") or "".join(verdict.reasons)
    assert said in words if said else not words


@pytest.mark.parametrize(("used", "preemptions"), [(0.1, 0), (0.8, 40)])
def test_what_a_fault_preempts_in_an_empty_cache_is_no_pressure(used, preemptions):
    story = pressed().fire(105, name="reset-caches", lethal=False, excuses=[]).heal(106)
    verdict = story.tell(sample(111, 45, used), sample(121, 45, 0.1)).end()
    assert verdict.kv_cache.preemptions == preemptions
    assert bool(verdict.workloads["chat"]) == bool(preemptions)


def test_waiting_for_room_in_a_fill_is_no_finding_but_being_stuck_in_one_is():
    def judged(*attempts):
        story = pressed(CacheFillStarted(190, 2**21), sample(195, 9, 1.0)).busy(1000)
        story.requests(*attempts).settle(240)
        return story.tell(CacheFillEnded(250, "preempted", 1.0, 90)).end()

    late = [attempt(230, "stalled", last_progress=200) for _ in range(100)]
    verdict = judged(*late, refusal(230, 429))
    assert (verdict.verdict, found(verdict)) == ("pass", {})
    assert verdict.totals.excuses == {"cache-fill": 100}
    assert found(judged(late[0], attempt(225, started=220))) == {"stall:mid-stream:chat": "error"}


def test_latencies_are_not_judged_during_a_fill_and_are_again_after_it():
    story = pressed(CacheFillStarted(190, 2**21))
    assert story.history.is_disturbed(900)
    story.tell(CacheFillEnded(250, "preempted"))
    assert (story.history.is_disturbed(260), story.history.is_disturbed(300)) == (True, False)


@pytest.mark.parametrize(
    ("readings", "gap", "said"),
    [
        ([2**30], None, None),
        ([], None, "pass --pid"),
        ([None], "mig", "MIG"),
        ([None], "other-pids", "container"),
        ([None], "no-package", "extra `gpu`"),
        ([None], "no-driver", "no NVIDIA driver"),
        ([2**30, None, None], "refused", "NVML gave an error"),
    ],
)
def test_gpu_memory_that_cannot_be_read_is_a_stated_skip(readings, gap, said):
    story = Story(sees=())
    for used in readings:
        usage = {"engine": ResourceUsage(gpu_memory=used)}
        story.tell(ResourceSample(101, usage, gpu_gap=None if used else gap))
    reason = skips(story.end()).get("gpu-memory")
    assert said in reason if said else reason is None
