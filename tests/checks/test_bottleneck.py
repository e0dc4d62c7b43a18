import pytest

from chaos.events import Effort, Tally
from chaos.scenario import Duration, Gate
from chaos.util.histogram import Histogram
from tests.checks.story import Story, attempt, found


def strained(story, seconds, busiest=0.5, lag=0.0, first_token=lambda _: 0.1, since=0):
    for at in range(since + 2, since + seconds + 1, 2):
        waits = Histogram()
        waits.add_all([first_token(at) * (0.5 + index / 30) for index in range(30)])
        effort = Effort(1, 2 * busiest, busiest)
        story.tell(Tally(100 + at, lag=lag, first_token=waits, load_seconds=at, effort=effort))
    return story


@pytest.mark.parametrize(
    ("strain", "signature"), [({"busiest": 0.99}, "tester:cpu"), ({"lag": 0.4}, "tester:lag")]
)
def test_a_strained_tester_says_so_and_fails_not_even_a_strict_run(strain, signature):
    verdict = strained(Story(strict=True).busy(), 100, **strain).end()
    assert (verdict.verdict, found(verdict)) == ("pass", {signature: "warning"})
    assert "--workers" in verdict.findings[0].advice
    assert "1m40s" in verdict.findings[0].summary


@pytest.mark.parametrize(("calm", "strain"), [(0, 20), (800, 60)])
def test_a_moments_strain_is_no_news(calm, strain):
    story = strained(Story().busy(), calm)
    assert found(strained(story, strain, busiest=1, since=calm).end()) == {}


@pytest.mark.parametrize(("shortage", "remedy"), [("files", "ulimit"), ("ports", "port_range")])
def test_a_shortage_has_its_own_excuse_and_remedy(shortage, remedy):
    story = Story(strict=True).busy().requests(attempt(150, f"out-of-{shortage}", status=None))
    assert story.settle(151)["excused", f"tester-out-of-{shortage}"] == 1
    verdict = story.tell(Tally(153, effort=Effort(shortages={shortage: 2}))).end()
    [finding] = verdict.findings
    assert (verdict.verdict, finding.signature, finding.count) == ("pass", f"tester:{shortage}", 3)
    assert remedy in finding.advice


@pytest.mark.parametrize(("busiest", "result"), [(0.5, "fail"), (0.99, "inconclusive")])
def test_a_saturated_tester_cannot_judge_a_latency_limit(busiest, result):
    story = Story(gate=Gate(first_token=Duration(1))).busy()
    assert strained(story, 10, busiest, first_token=lambda _: 9).end().verdict == result
