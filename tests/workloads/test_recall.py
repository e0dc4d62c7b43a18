"""Recall probes: on made-up answers, and against each of the mock's defects of the KV cache."""

from random import Random

import pytest
from msgspec.structs import replace

from chaos.core.calibration import RECALL_CASES, Calibration, RecallProbe
from chaos.evaluate.cache_use import CacheUse
from chaos.events import LoadStarted
from chaos.protocol import Answer, Choice
from chaos.report.integrity import integrity_lines
from chaos.wire import Profile
from chaos.workloads import WORKLOADS
from chaos.workloads.base import Turn
from chaos.workloads.recall import text_of
from tests.checks.story import Story
from tests.mock.harness import in_thread
from tests.workloads.driver import fit_of, tour

TEXT = text_of(0, 5, 5)
PROBE = RecallProbe(0, 5, 5, TEXT.checksum, 60, [7] * 32, [-0.1] * 32, [-2.0] * 48, False, True)
FEATURES = frozenset({"ignore_eos", "prompt-lists"})
PROFILE = Profile("m", 8192, features=FEATURES, calibration=Calibration(8, 0, 0.25, 8, (PROBE,)))


def reply(request, token, logprob, score, fixed_score):
    body = request.body
    if request.drop:
        return None
    if "prompt_logprobs" not in body:
        tokens = body["max_tokens"]
        said = Choice(token_ids=[token] * tokens, logprobs=[logprob] * tokens, prompt_ids=[1] * 60)
        sound = replace(said, logprobs=[score] * tokens)
        return Answer([sound, said] if isinstance(body["prompt"], list) and token == 8 else [said])
    if isinstance(body["prompt"], str):
        return Answer([Choice(prompt_logprobs=[fixed_score] * 70)])
    return Answer([Choice(prompt_logprobs=[score] * (len(body["prompt"]) - 1))])


def play(*server):
    """The cases that were counted, and those that were reported both live and in a replay."""
    workload, counted, reported = WORKLOADS["integrity"](PROFILE, {}), set(), set()
    for seed in range(260):
        session, turns = workload.session(Random(seed)), []
        request = next(session)
        while request:
            answer, replayed = reply(request, *server), workload.check_for(request, turns)
            assert bool(replayed) == bool(request.verify)
            if request.verify:
                found = list(request.verify(answer))
                assert list(replayed(answer)) == found
                reported |= {violation.detail for violation in found}
            counted.add(request.case)
            turns.append(Turn(request, answer))
            try:
                request = session.send(answer)
            except StopIteration:
                request = None
    return counted - {""}, {one.removeprefix("recall-") for one in reported if "recall" in one}


@pytest.mark.parametrize(
    ("server", "reported"),
    [
        ((7, -0.1, -0.1, -2.0), set()),
        # Rounding led the model to another answer, which is as likely as it said.
        ((8, -1.0, -1.1, -2.2), set()),
        ((8, -1.0, -6.0, -2.0), set(RECALL_CASES) - {"since-idle"}),
        # It was as wrong when idle.
        ((7, -0.1, -6.0, -2.0), set(RECALL_CASES) - {"since-idle"}),
        # Prefill and decoding agree with each other, and no longer with the idle server.
        ((8, -1.0, -1.0, -4.0), {"since-idle"}),
    ],
)
def test_only_what_no_model_could_cause_is_reported(monkeypatch, server, reported):
    monkeypatch.setattr("chaos.workloads.integrity._RECALL_SHARE", 1)
    monkeypatch.setattr("chaos.workloads.recall._LONG_DECODE_SHARE", 0.02)
    assert play(*server) == (set(RECALL_CASES), reported)


def test_the_longest_probes_are_not_sent_several_at_once(monkeypatch):
    monkeypatch.setattr("chaos.workloads.integrity._RECALL_SHARE", 1)
    calibration = replace(PROFILE.calibration, probes=(replace(PROBE, tokens=262_095),))
    profile = replace(PROFILE, context_length=262_144, calibration=calibration)
    workload = WORKLOADS["integrity"](profile, {})
    cases = {next(workload.session(Random(seed))).case for seed in range(60)}
    assert "cold-prefix" in cases
    assert "at-once" not in cases


@pytest.mark.parametrize(
    ("cache", "said"),
    [(CacheUse(1, 0), "made none"), (CacheUse(1, 1), "not known"), (None, "not known")],
)
def test_a_report_never_implies_that_a_probe_was_preempted(cache, said):
    load = LoadStarted(
        100, "m", None, [], [], [], calibration=replace(PROFILE.calibration, context_length=8192)
    )
    verdict = replace(Story().tell(load).evaluator.verdict(), kv_cache=cache)
    assert said in list(integrity_lines(verdict))[-1]


def test_the_probes_are_those_of_earlier_runs():
    assert text_of(3, 40, 120).checksum == 2112815345


@pytest.fixture(scope="module")
def profile():
    with in_thread(max_model_len=4400) as mock:
        model, found = fit_of(mock, ["rescoring", "prompt-lists"])
    return found.profile(model)


def test_probes_end_around_a_block_and_fill_the_context(profile):
    probes = profile.calibration.probes
    assert [probe.tokens for probe in probes] == [191, 192, 193, 256, 511, 1025, 2048, 4080, 4351]
    assert all(probe.was_copied and probe.detects for probe in probes)
    depths = sorted(probe.before / (probe.before + probe.after) for probe in probes)
    assert (round(depths[0], 1), round(depths[-1], 1)) == (0, 1)


@pytest.mark.parametrize(
    ("defect", "detail", "length"),
    [
        ("wrong-kv-when-cached", "recall-warm-prefix", 191),
        ("wrong-kv-after-abort", "recall-after-abort", 191),
        ("wrong-kv-at-once", "recall-at-once", 191),
        ("wrong-kv-late", "recall-preemptible", 191),
        ("wrong-kv-past-4096", "recall-cold-prefix", 4080),
        ("weights-change", "recall-since-idle", 191),
    ],
)
def test_a_defect_of_the_mock_is_found(profile, monkeypatch, defect, detail, length):
    monkeypatch.setattr("chaos.workloads.integrity._RECALL_SHARE", 1)
    probes = tuple(probe for probe in profile.calibration.probes if probe.tokens == length)
    profile = replace(profile, calibration=replace(profile.calibration, probes=probes))
    with in_thread(defect=[defect]) as mock:
        seen = tour(mock, profile, "integrity", 200, until=f"integrity:{detail}")
    assert f"integrity:{detail}" in seen.troubles
