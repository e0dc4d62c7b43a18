import pytest

from chaos.events import CacheFillEnded, CacheFillStarted, LoadStarted, ServerSample
from chaos.report.time_left import TimeLeft
from chaos.scenario import Duration, FaultChoice, Moment, Stage
from tests.checks.story import Story

KILLS = FaultChoice("kill-engine", at=[Moment("10s"), Moment("50%"), Moment("99%")])


def story_of(**fields):
    return Story(**fields).tell(LoadStarted(100, "model", None, ["chat"], ["kill-engine"], []))


def test_the_restarts_to_come_are_counted_at_what_the_last_ones_took():
    story = story_of(faults=[KILLS])
    estimate = TimeLeft(story.history)
    assert estimate.seconds(0, 100) == 900 + 3 * 60 + 5
    story.fire(110, place=0).sign(110, "exit")
    assert estimate.seconds(10, 130) == 890 + 2 * 60 + 40 + 5
    story.back(310).heal(310)
    assert estimate.seconds(10, 310) == 890 + 2 * 200 + 5


def test_a_skipped_fault_takes_no_time():
    story = story_of(faults=[FaultChoice("kill-api", at=[Moment("1s")])])
    assert TimeLeft(story.history).seconds(0, 100) == 905


def test_quiet_points_are_counted_at_what_they_took():
    story = story_of(stages=[Stage("hold", Duration(90)), Stage("idle", Duration(10))])
    # Four have taken 30 s each. Five more are due, and the one at the end.
    left = TimeLeft(story.history).seconds(400, 100 + 400 + 4 * 30)
    assert left == pytest.approx(500 + 6 * 30, abs=30)


def test_a_quiet_point_that_waits_for_a_fill_counts_once():
    story = story_of(stages=[Stage("hold", Duration(890)), Stage("idle", Duration(10))])
    estimate = TimeLeft(story.history)
    story.tell(CacheFillStarted(940, 2**21), ServerSample(1040, fullest_kv=0.5))
    assert estimate.seconds(890, 1040) == pytest.approx(10 + 100, abs=5)
    story.tell(CacheFillEnded(1040, "preempted"))
    assert estimate.seconds(891, 1041) == pytest.approx(9, abs=5)


@pytest.mark.parametrize(("first_lasts", "left"), [(5, 900), (30, 900 + 12 + 10), (600, 900)])
def test_faults_that_wait_for_each_other_past_the_end_are_counted(first_lasts, left):
    def freeze(at, lasts):
        return FaultChoice("freeze-api", at=[Moment(at)], lasts=Duration(lasts))

    story = Story(faults=[freeze("98%", first_lasts), freeze("99%", 10)])
    story.tell(LoadStarted(100, "model", None, ["chat"], ["freeze-api"], []))
    assert TimeLeft(story.history).seconds(0, 100) == pytest.approx(left + 5)
