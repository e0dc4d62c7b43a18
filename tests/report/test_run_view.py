"""The parts of the panel in Locust's web UI."""

from chaos import events
from chaos.evaluate.evaluator import Evaluator
from chaos.report.assessment import assess
from chaos.report.fault_log import FaultLog
from chaos.report.first_token_chart import MAX_POINTS, first_token_chart
from chaos.report.timeline import Timeline
from tests.report.runs import BUILT_IN, MadeUpRun


def states(log, is_over=False):
    return [(row.name, row.state) for row in log.rows(lambda _: "", is_over)]


def test_a_fault_is_queued_once_until_it_is_over():
    log = FaultLog()
    assert [log.queue(name) for name in ("a", "a", "b")] == [True, False, True]
    log.observe(events.FaultFired(1, 1, "a"))
    assert (states(log), log.queue("a")) == ([("b", "queued"), ("a", "active")], False)
    log.observe(events.FaultEnded(2, 1, "a", "No request was open.", False))
    assert states(log, is_over=True) == [("b", "not fired"), ("a", "missed")]
    assert log.queue("a")


def test_each_firing_has_its_own_effect():
    run, log, evaluator = MadeUpRun(), FaultLog(), Evaluator(checks=())
    for takes, excused in (10, 3), (20, 1):
        counts = [events.Count("chat", "excused", "kill-engine", excused)]
        run.load(10).kill(takes).tell(events.Tally(run.now, counts))
    for event in run.events:
        for told in evaluator.observe(event):
            log.observe(told)
    assert [row.effect for row in log.rows(lambda _: "", False)] == [
        "The server was down for 20s. 1 request excused.",
        "The server was down for 9.9s. 3 requests excused.",
    ]


def test_the_chart_of_a_long_run_stays_small_and_keeps_a_slow_spell():
    series = Timeline(Evaluator(()), MAX_POINTS)
    series.observe(events.LoadStarted(0, "model", None, [], [], []))
    for second in range(0, 10_000, 2):
        tally = events.Tally(second)
        tally.first_token.add(5 if second == 3000 else 0.1)
        series.observe(tally)
    chart = first_token_chart(series, 10_000)
    assert MAX_POINTS / 2 <= len(chart.times) <= MAX_POINTS
    [slow] = [at for at, p99 in zip(chart.times, chart.p99, strict=True) if p99 > 1]
    assert 2900 < slow <= 3000


def test_an_inconclusive_verdict_says_why():
    run, evaluator = MadeUpRun().load(10), Evaluator(BUILT_IN)
    for event in run.tell(events.RunEnded(run.now, "stopped", "it was stopped.", 10)).events:
        evaluator.observe(event)
    assessment = assess(evaluator.verdict())
    assert assessment.verdict == "inconclusive"
    assert any("it was stopped." in reason for reason in assessment.reasons)
