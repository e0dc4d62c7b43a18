"""Scoring answers again: the comparison, the calibration, and whole runs on the mock."""

import json
from random import Random

import anyio
import pytest

from chaos.core.calibration import Calibration, difference
from chaos.events import LoadStarted
from chaos.protocol import Answer, Choice
from chaos.scenario import ServerSection, Timeouts
from chaos.target.api import Reply
from chaos.target.calibration import calibrate
from chaos.wire import Profile
from chaos.workloads import WORKLOADS, rescoring
from chaos.workloads.base import Turn
from chaos.workloads.contamination import contamination
from chaos.workloads.markers import markers_in
from tests.checks.story import Story
from tests.harness import mock_command, soak
from tests.mock.harness import in_thread
from tests.workloads.driver import fit_of

PROFILE = Profile("m", 8192, 20, calibration=Calibration(12, 0.05, 0.4, 9))
OWN = [-1 - at / 100 for at in range(32)]
SAID = Answer([Choice(token_ids=[7] * 32, logprobs=OWN, prompt_ids=[1] * 40)])


def scored(shift, tokens=32):
    scores = [value - shift * (at < tokens) for at, value in enumerate(OWN)]
    return Answer([Choice(prompt_logprobs=[-9.0] * 39 + scores)])


@pytest.mark.parametrize(
    ("first", "second", "is_reported"),
    [
        (scored(0.3), None, False),
        (scored(9, tokens=2), None, False),
        (scored(1, tokens=3), scored(1, tokens=3), True),
        (scored(-1), scored(-1.1), True),
        # The first scoring was the odd one, or this sequence's scores are unsteady.
        (scored(1), scored(0), False),
        (scored(1), scored(2), False),
        (scored(1), Answer([Choice()]), False),
    ],
)
def test_a_difference_is_reported_once_a_second_scoring_confirms_it(first, second, is_reported):
    workload = WORKLOADS["integrity"](PROFILE, {})
    session = workload.session(Random(0))
    turns = [Turn(next(session), SAID), Turn(session.send(SAID), first)]
    assert turns[1].request.body["prompt"] == [1] * 40 + [7] * 32
    if second is None:
        with pytest.raises(StopIteration):
            session.send(first)
        return
    confirming = session.send(first)
    assert bool(list(confirming.verify(second))) == is_reported
    assert list(workload.check_for(confirming, turns)(second)) == list(confirming.verify(second))


def test_a_scored_prompt_that_comes_back_as_text_is_no_other_requests():
    session = WORKLOADS["integrity"](PROFILE, {}).session(Random(0))
    own, other = next(session).body["prompt"], rescoring.prompt(Random(1), PROFILE)
    sent = json.dumps(session.send(SAID).body).encode()
    assert not contamination(Answer([Choice(own)]), sent)
    assert contamination(Answer([Choice(other)]), sent)


@pytest.mark.parametrize("context", [512, 131_072])
def test_prompts_fit_the_context_and_share_only_what_they_should(context):
    rng, profile = Random(1), Profile("m", context)
    fresh = [rescoring.prompt(rng, profile) for _ in range(200)]
    shared = [rescoring.prompt(rng, profile, Random(5)) for _ in range(200)]
    assert max(map(len, fresh + shared)) + rescoring.ANSWER_TOKENS < context
    assert all(map(markers_in, fresh + shared))
    assert (len({text[:30] for text in fresh}), len({text[:190] for text in shared})) == (200, 1)


def test_noise_does_not_add_up_over_a_long_answer():
    own = [-1.0] * 4200
    scattered = [value - (at % 17 == 0) for at, value in enumerate(own)]
    assert difference(own, scattered) == 0
    for start in (0, 30, 4197):
        burst = [value - (start <= at < start + 3) for at, value in enumerate(own)]
        assert difference(own, burst) == 1


def calibration_of(answer, shifts):
    """Each round scores a greedy answer, the same with a wrong block, and a sampled answer."""

    async def ask(probe):
        if isinstance(probe.body["prompt"], list):
            return Reply(200), scored(next(shifts))
        return Reply(200), Answer() if "prompt_logprobs" in probe.body else answer

    return anyio.run(calibrate, ask, PROFILE, Timeouts())


def test_the_tolerance_follows_the_noise_and_not_a_few_corrupt_answers():
    noisy = calibration_of(SAID, iter([0.1, 5, 0.1] * 3 + [0.1, 0.2, 0] * 2 + [9, 9, 9] * 3))
    assert (noisy.tolerance, noisy.detected) == (pytest.approx(0.8), 6)
    assert calibration_of(SAID, iter([0, 0, 0] * 8)) == Calibration(8, 0, 0.25, 0, (), 8192)


def test_a_model_that_copies_surely_does_not_hide_its_rounding():
    assert calibration_of(SAID, iter([0.001, 5, 0.3] * 8)).tolerance == pytest.approx(1.2)


def test_a_server_that_cannot_score_says_why():
    made_up = Answer([Choice(token_ids=[7] * 32, logprobs=[-0.96] * 32, prompt_ids=[1] * 40)])
    assert "stand-in" in calibration_of(made_up, iter(()))
    assert "token ids" in calibration_of(Answer([Choice("Hi")]), iter(()))


def test_nothing_is_scored_without_consent():
    with in_thread() as mock:
        _, found = fit_of(mock, ["rescoring"], no_consent="Ask first.")
    assert "Ask first." in found.lacks["rescoring"]


@pytest.mark.parametrize(("tolerance", "is_doubted"), [(1.5, False), (9, True)])
def test_a_server_that_is_wrong_even_when_idle_cannot_pass(tolerance, is_doubted):
    calibration = Calibration(12, tolerance / 8, tolerance, 5)
    story = Story().tell(LoadStarted(100, "m", None, [], [], [], calibration=calibration))
    assert ("idle-scores" in story.evaluator.verdict().doubts) == is_doubted


@pytest.mark.parametrize(
    ("is_random", "workloads", "is_doubted"),
    [(False, ["integrity", "chat"], True), (True, ["integrity"], True), (True, ["a", "b"], False)],
)
def test_a_run_that_could_not_have_seen_a_wrong_block_says_so(is_random, workloads, is_doubted):
    load = LoadStarted(100, "m", None, workloads, [], [], calibration=Calibration(8, 0, 0.25, 0))
    verdict = Story(server=ServerSection(random_weights=is_random)).tell(load).evaluator.verdict()
    assert ("idle-scores" in verdict.doubts) == is_doubted
    assert ("idle-scores" in [skip.name for skip in verdict.skipped]) != is_doubted


@pytest.mark.parametrize(
    ("reply", "failed"),
    [
        (Reply(500), 2048),
        # The reader drops logprobs that are NaN.
        (Reply(200, b'{"choices": [{"finish_reason": "length"}]}'), 2048),
        (Reply(200, b'{"choices": [{"finish_reason": "abort"}]}'), 0),
        (Reply(413), 0),
        (Reply(failure="timeout"), 0),
    ],
)
def test_a_server_that_fails_a_long_probe_cannot_pass(reply, failed):
    async def ask(probe):
        prompt = probe.body["prompt"]
        if isinstance(prompt, list):
            return Reply(200), scored(0)
        if len(prompt.split()) > 1900:
            return reply, Answer()
        return Reply(200), scored(0) if "prompt_logprobs" in probe.body else SAID

    profile = Profile("m", 8192, features=frozenset({"ignore_eos"}))
    found = anyio.run(calibrate, ask, profile, Timeouts())
    assert (len(found.probes), found.failed_probe) == (6, failed)
    story = Story().tell(LoadStarted(100, "m", None, [], [], [], calibration=found))
    doubts = story.evaluator.verdict().doubts.get("idle-scores", [])
    assert any("2,048 tokens" in doubt for doubt in doubts) == bool(failed)


@pytest.mark.parametrize("defects", [[], ["--defect", "wrong-kv-block:4"]])
def test_a_run_on_the_mock(tmp_path, defects):
    options = "--workloads", "integrity", "--faults", "none", "--duration", "4s", "--seed", "1"
    run = soak(tmp_path, *options, "--", *mock_command(*defects))

    found = {signature.partition(":")[0] for signature in run.signatures("error")}
    assert (run.status, found) == ((1, {"integrity"}) if defects else (0, set())), run.output
    for text in (run.output, (run.folder / "summary.md").read_text()):
        assert "Scoring again detects" in text
        assert "Recall probes: 9, of up to 8,143 tokens" in text
    assert sum(run.verdict["recall"]["judged"].values()) > 0
    assert sum(cause["severity"] == "error" for cause in run.verdict["causes"]) == bool(defects)
    assert "probes" not in run.verdict["calibration"]
