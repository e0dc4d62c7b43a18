from math import comb

import pytest

from chaos import events
from chaos.checks.leaks import LEAK, LeakCheck
from chaos.evaluate.policy import apply_allowances
from chaos.evaluate.rates import binomial_at_most
from chaos.protocol import Violation
from chaos.scenario import Duration, Gate
from chaos.store.migration import upgrade_event
from chaos.util.durations import parse_duration
from chaos.util.histogram import BOUNDS, Histogram
from tests.checks.story import Story, attempt, found, incident, refusal

HTTP_500 = "requests:http-500:chat:no"


def failing(count, of=1000, **gate):
    story = Story(gate=Gate(**gate)).busy(of - count)
    return story.requests(*(refusal(200, 500) for _ in range(count)))


def timed(story, at, seconds):
    times = Histogram()
    times.add(seconds)
    story.requests(first_token=times).settle(at)
    return story


@pytest.mark.parametrize(("deaths", "result"), [(2, "pass"), (3, "fail")])
def test_deaths_up_to_the_limit_are_warnings(deaths, result):
    story = Story(gate=Gate(unplanned_deaths=2), strict=True).busy()
    for number in range(deaths):
        story.sign(200 + 100 * number, "exit").back(210 + 100 * number)
    verdict = story.end()
    assert verdict.verdict == result
    assert verdict.strength.deaths_per_million_under is None


def test_allowed_deaths_do_not_cover_a_hang():
    story = Story(gate=Gate(unplanned_deaths=2)).busy().sign(200, "hang").back(210)
    assert found(story.end()) == {"hang": "error"}


def test_the_failure_rate_is_judged_at_the_end():
    assert found(failing(10, failure_rate=0.01).end()) == {HTTP_500: "warning"}
    story = failing(11, failure_rate=0.01)
    story.settle(300)
    assert story.evaluator.verdict().verdict == "pass"
    assert found(story.end()) == {HTTP_500: "error", "gate:failure-rate": "error"}


def test_no_failure_rate_covers_corrupt_output():
    corrupt = attempt(200, violations=[Violation("logprobs", "nan", "NaN.")])
    assert failing(0, failure_rate=0.5).requests(corrupt).end().verdict == "fail"


@pytest.mark.parametrize(("limit", "result"), [(10_000, "pass"), (9_999, "fail")])
def test_the_cancelled_error_rate(limit, result):
    story = Story(gate=Gate(cancelled_errors_per_million=limit)).busy(100)
    assert story.tell(events.Logged(200, incident("cancelled_error", 200))).end().verdict == result


@pytest.mark.parametrize(
    "gate", [Gate(cancelled_errors_per_million=0), Gate(first_token=Duration(1))]
)
def test_a_limit_that_cannot_be_judged_is_no_pass(gate):
    assert Story(gate=gate, sees=()).busy().end().verdict == "inconclusive"


@pytest.mark.parametrize(
    "why_not",
    [
        events.LogChecked(80, False),
        upgrade_event(events.Skipped(900, "check", "logged-errors", "Format 1.")),
    ],
)
def test_a_log_that_never_showed_the_server_is_not_observed(why_not):
    story = Story(gate=Gate(cancelled_errors_per_million=0), sees=())
    told = [why_not, events.SourceStatus(90, "log", True)]
    verdict = story.tell(*sorted(told, key=lambda event: event.at)).busy().end()
    assert (verdict.verdict, verdict.totals.cancelled_errors) == ("inconclusive", None)
    assert (verdict.observed, "logged-errors" in str(verdict.skipped)) == ([], True)


@pytest.mark.parametrize(
    "lost", [events.SourceStatus(990, "log", False), events.LogChecked(990, False)]
)
@pytest.mark.parametrize(("afterwards", "result"), [(5, "pass"), (50, "inconclusive")])
def test_the_log_must_cover_most_requests(lost, afterwards, result):
    story = Story(gate=Gate(cancelled_errors_per_million=0)).busy(100)
    story.settle(150)
    assert story.tell(lost).busy(afterwards).end().verdict == result


def test_latency_leaves_out_what_a_fault_caused():
    story = timed(Story(gate=Gate(first_token=Duration(1))).busy(), 150, 0.1)
    timed(story.fire(200, name="freeze-engine", lethal=False, excuses=["stall"]), 205, 9)
    timed(story.heal(210, name="freeze-engine"), 220, 9)
    assert found(timed(story, 300, 0.1).end()) == {}

    slow = timed(Story(gate=Gate(first_token=Duration(1))).busy(), 150, 9)
    assert found(slow.end()) == {"gate:first-token": "error"}


@pytest.mark.parametrize(
    ("limit", "result"), [("250ms", "pass"), ("215ms", "pass"), ("205ms", "fail"), ("1ms", "fail")]
)
def test_any_latency_limit_is_decided(limit, result):
    story = Story(gate=Gate(first_token=Duration(parse_duration(limit)))).busy()
    assert timed(story, 150, 0.21).end().verdict == result


@pytest.mark.parametrize(
    ("limit", "result"),
    [("300ms", "pass"), ("350ms", "pass"), ("250ms", "inconclusive"), ("200ms", "fail")],
)
def test_a_limit_inside_a_wide_bucket_of_format_1_decides_nothing(limit, result):
    story = Story(gate=Gate(first_token=Duration(parse_duration(limit)))).busy()
    stored = Histogram([int(bound == 0.3) for bound in (*BOUNDS, None)])
    story.requests(first_token=stored).settle(150)
    verdict = story.end()
    assert verdict.verdict == result
    assert ("0.2s or 0.3s" in str(verdict.reasons)) == (result == "inconclusive")


def test_recovery_time():
    story = Story(gate=Gate(recovery=Duration(60))).busy().kill(200, back_at=259)
    assert story.evaluator.findings() == []
    assert found(story.kill(400, back_at=461, number=2).end()) == {
        "gate:recovery@kill-engine": "error"
    }


@pytest.mark.parametrize(
    ("before", "now", "severity"),
    [
        (10, 10, "warning"),
        (10, 16, "warning"),
        (10, 40, "error"),
        (300, 330, "warning"),
        (300, 480, "error"),
        (0, 1, "error"),
    ],
)
def test_a_baseline_softens_what_it_had_as_often(before, now, severity):
    story = failing(now)
    story.history.started.baseline = events.Baseline("old", 1000, {HTTP_500: before}, {})
    assert found(story.end()) == {HTTP_500: severity}


def test_what_a_baseline_softens_still_counts_toward_the_failure_rate():
    story = failing(100, failure_rate=0.01)
    story.history.started.baseline = events.Baseline("old", 1000, {HTTP_500: 100}, {})
    assert found(story.end()) == {HTTP_500: "warning", "gate:failure-rate": "error"}


def test_a_baseline_never_softens_a_leak_whose_count_says_nothing_of_its_size():
    story = Story().busy()
    story.history.started.baseline = events.Baseline("old", 100, {"leak:memory:api": 1}, {})
    story.end()
    leak = LeakCheck(story.history).report_finding(LEAK, detail=("memory", "api"))
    (leak,) = apply_allowances([leak], story.history, [story.evaluator])
    assert leak.severity == "error"


def test_a_baseline_never_softens_deaths_hangs_or_contamination():
    def run(baseline):
        story = Story().busy().sign(200, "exit").back(210).sign(300, "hang").back(310)
        story.history.started.baseline = baseline
        leaked = attempt(400, violations=[Violation("contamination", "marker", "Another's.")])
        return story.requests(leaked).end()

    counts = {finding.signature: finding.count for finding in run(None).findings}
    assert list(found(run(events.Baseline("old", 101, counts, {}))).values()) == ["error"] * 3


@pytest.mark.parametrize(("successes", "trials"), [(3, 20), (210, 700)])
def test_the_binomial_tail(successes, trials):
    exact = sum(comb(trials, k) * 0.3**k * 0.7 ** (trials - k) for k in range(successes + 1))
    assert binomial_at_most(successes, trials, 0.3) == pytest.approx(exact, abs=0.005)


def test_a_pass_states_its_strength():
    strength = Story().busy(3000).kill(190, back_at=280).end(at=1000).strength
    assert strength.deaths_per_million_under == pytest.approx(998.6, abs=0.1)
    assert strength.longest_lifetime_seconds == pytest.approx(720)
    assert strength.share_of_time_excused == pytest.approx(0.1)


def test_recovery_figures():
    story = Story().busy().kill(200, back_at=260, clients_waiting=2)
    story.requests(attempt(201, "cut"), attempt(202, "cut"), attempt(203, "cut"))
    (row,) = story.kill(400, back_at=420, number=2).end().recovery
    assert (row.fault, row.fired, row.excused, row.harmed) == ("kill-engine", 2, 3, 2)
    assert (row.seconds_to_token.mean, row.seconds_to_token.worst) == (40, 60)
    assert row.seconds_to_detect.worst == pytest.approx(0.1)
