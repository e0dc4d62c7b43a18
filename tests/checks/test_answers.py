"""Made-up populations of answers: which pass, which raise a doubt and which are an error."""

from random import Random

import pytest
from msgspec.structs import replace

from chaos import events
from chaos.checks.answers import RANDOM_WEIGHTS, Answers
from chaos.evaluate.evaluator import Evaluator
from chaos.report.compare.figures import answer_changes
from chaos.scenario import ServerSection, Waiver
from chaos.state.answer_counts import ANY, FlawShare
from chaos.wire import AnswerMarks
from tests.checks.story import Story, attempt, found

FLAWS = ["empty", "degenerate", "one-token", "identical", "looping", "disobeyed"]


class Soak:
    def __init__(self, baseline=None, **scenario):
        self.story, self.now = Story(checks=[Answers], **scenario), 100
        if baseline:
            old = events.Baseline("old", 1, {}, {}, answers=baseline.answers)
            self.story.history.started = replace(self.story.history.started, baseline=old)

    def answers(self, flaws, workload="chat", api="chat", is_prose=True, in_flight=16):
        """One second of the run, with an answer for each flaw or None."""
        self.now += 1
        passed = [FLAWS[: FLAWS.index(flaw)] if flaw else FLAWS for flaw in flaws]
        made = (
            replace(attempt(self.now), workload=workload, api=api, answer=marks)
            for marks in (
                AnswerMarks(*pair, "!!!!", is_prose) for pair in zip(passed, flaws, strict=True)
            )
        )
        self.story.requests(*made, in_flight=in_flight).settle(self.now)
        return self

    def lasting(self, seconds, flaws, **fields):
        for _ in range(seconds):
            self.answers(flaws, **fields)
        return self

    def block(self, rng, rates, size):
        """A minute of a long run. `rates` has the share of empty answers of each workload."""
        self.now += 60
        rows, counts = [], []
        for workload, rate in rates.items():
            judged = rng.randint(1, size)
            flawed = sum(rng.random() < rate for _ in range(judged))
            rows.append(events.AnswerCount(workload, "completions", "empty", True, judged, flawed))
            counts.append(events.Count(workload, "ok", "", judged))
        self.story.evaluator.observe(events.Tally(self.now, counts, answers=rows, in_flight=16))

    def end(self):
        return self.story.end(at=self.now + 1)


SOUND = [None] * 10


@pytest.mark.parametrize("flaw", FLAWS)
def test_bad_from_the_start_is_inconclusive_unless_the_weights_are_random(flaw):
    verdict = Soak().lasting(20, [flaw] * 10).end()
    assert (verdict.verdict, found(verdict)) == ("inconclusive", {})
    (reason,) = verdict.reasons
    assert "100% of 200 chat answers" in reason
    assert "--random-weights" in reason
    declared = Soak(server=ServerSection(random_weights=True)).lasting(20, [flaw] * 10).end()
    assert declared.verdict == "pass"
    assert [skip.reason for skip in declared.skipped] == [RANDOM_WEIGHTS]


@pytest.mark.parametrize("random_weights", [False, True])
@pytest.mark.parametrize("flaw", FLAWS)
def test_getting_worse_is_one_error(flaw, random_weights):
    soak = Soak(server=ServerSection(random_weights=random_weights))
    verdict = soak.lasting(37, SOUND).lasting(9, [flaw] * 10).end()
    assert found(verdict) == {f"answers:{flaw}:chat": "error"}
    assert len(verdict.reasons) == 1
    assert "'!!!!'" in verdict.findings[0].evidence[1]


@pytest.mark.parametrize("count", [1, 2, 3, 5, 9, 30])
def test_however_few_the_answers_they_do_not_pass_if_all_are_bad(count):
    flaws = [FLAWS[index % len(FLAWS)] for index in range(count)]
    assert Soak().answers(flaws).end().verdict == "inconclusive"


def test_a_few_odd_answers_among_few_pass():
    assert Soak().answers(["degenerate", "degenerate", "empty", None, None]).end().verdict == "pass"


def test_a_collapse_too_short_to_prove_is_no_pass():
    verdict = Soak().lasting(20, [None]).lasting(10, ["identical"]).end()
    assert (verdict.verdict, found(verdict)) == ("inconclusive", {})
    assert "At the end of the run" in verdict.reasons[0]


def test_a_bad_start_is_not_forgotten_once_a_restart_has_cured_it():
    verdict = Soak().lasting(8, ["degenerate"] * 10).lasting(100, SOUND).end()
    assert verdict.verdict == "inconclusive"
    assert "At the start of the run" in verdict.reasons[0]


def test_one_workloads_answers_are_not_lost_among_the_others():
    soak = Soak()
    for _ in range(10):
        soak.answers(SOUND * 5).answers(["degenerate"] * 3, workload="sampling")
    assert "to the workload sampling" in soak.end().reasons[0]


@pytest.mark.parametrize("flaw", ["one-token", "identical"])
def test_own_prompts_may_always_get_one_answer_if_others_show_a_sound_model(flaw):
    own = {"workload": "own", "is_prose": False}
    (reason,) = Soak().lasting(20, [flaw] * 10, **own).end().reasons
    assert "add the workload chat" in reason
    assert Soak().answers(SOUND).lasting(20, [flaw] * 10, **own).end().verdict == "pass"
    assert Soak().lasting(20, [flaw] * 8 + [None] * 2, **own).end().verdict == "pass"


def test_own_prompts_may_not_get_nonsense_or_begin_to_get_one_word():
    own = {"workload": "own", "is_prose": False}
    assert Soak().lasting(20, ["degenerate"] * 10, **own).end().verdict == "inconclusive"
    verdict = Soak().lasting(20, SOUND, **own).lasting(20, ["one-token"] * 10, **own).end()
    assert found(verdict) == {"answers:one-token:chat": "error"}


def test_a_change_of_the_mix_is_no_alarm():
    soak = Soak().lasting(50, SOUND).answers(["looping"] * 4 + [None] * 6, workload="twins")
    assert soak.lasting(200, ["looping"] * 4 + [None] * 6, workload="twins").end().verdict == "pass"


def test_the_empty_answers_of_a_burst_end_first_and_are_no_alarm():
    usual, bare = ["empty"] * 5 + [None] * 5, {"api": "completions"}
    soak = Soak().lasting(19, usual * 5, **bare).answers(["empty"] * 500, in_flight=516, **bare)
    soak.answers([None] * 500, **bare).lasting(10, usual, **bare)
    assert soak.end().verdict == "pass"


def test_worse_than_the_baseline_is_an_error_even_below_the_limits():
    old = Soak().lasting(50, SOUND).end()
    some = ["empty"] * 3 + [None] * 7
    worse = Soak(old).lasting(50, some).end()
    assert found(worse) == {"answers:empty:chat": "error"}
    assert "against 0% in the baseline" in worse.reasons[0]
    assert Soak(worse).lasting(50, some).end().verdict == "pass"
    assert Soak(worse).lasting(50, SOUND).end().verdict == "pass"


def test_compare_calls_a_certain_rise_a_regression_and_a_likely_one_suspect():
    some = ["empty"] * 3 + [None] * 7
    sound, short, long = (
        Soak().lasting(n, f).end() for n, f in ((50, SOUND), (1, some), (50, some))
    )
    for old, new, expected in (
        (sound, long, (0, 30, True, False)),
        (sound, short, (0, 30, False, True)),
        (long, long, (30, 30, False, False)),
    ):
        (change,) = answer_changes(old, new, [Waiver("answers:looping:*", "Known.")])
        assert (change.old, change.new, change.regression, change.suspect) == expected
        (change,) = answer_changes(old, new, [Waiver("answers:empty:*", "Known.")])
        assert (change.new, change.regression, change.suspect) == (30, False, False)


@pytest.mark.parametrize("collapses", [False, True])
def test_a_week_raises_no_alarm_and_two_bad_minutes_in_it_do(collapses):
    soak, rng = Soak(), Random(1)
    for minute in range(7 * 24 * 60):
        is_bad = collapses and minute in (9001, 9002)
        rates = {"completions": 1, "twins": 1} if is_bad else {"completions": 0.1, "twins": 0.4}
        soak.block(rng, rates, 200 if is_bad else 30)
    verdict = soak.end()
    assert found(verdict) == ({"answers:empty:completions": "error"} if collapses else {})
    assert verdict.verdict == ("fail" if collapses else "pass")
    assert len(soak.story.evaluator.check(Answers)._checkpoints) < 60


def test_the_journal_alone_gives_the_same_verdict_and_replicas_add_up():
    soak = Soak().lasting(20, SOUND).lasting(20, ["empty"] * 10)
    verdict, evaluator = soak.end(), Evaluator([Answers])
    for event in soak.story.events:
        evaluator.observe(event)
    assert evaluator.verdict() == verdict
    for event in soak.story.events:
        evaluator.observe(replace(event, replica=1))
    (row,) = (row for row in evaluator.verdict().answers if row.flaw == ANY)
    assert (row.flawed, row.judged) == (400, 800)


def test_the_statistic_is_scipys():
    stats = pytest.importorskip("scipy.stats")
    table = [[30, 70], [40, 860]]
    g = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    assert FlawShare(30, 100).is_above(FlawShare(40, 900), g - 1e-6)
    assert not FlawShare(30, 100).is_above(FlawShare(40, 900), g + 1e-6)
