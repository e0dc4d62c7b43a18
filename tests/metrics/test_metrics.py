import pytest

from chaos import events
from chaos.evaluate.evaluator import Evaluator
from chaos.protocol import Violation
from chaos.report.meters import Meters
from chaos.report.run_metrics import metrics_of, run_name
from chaos.scenario import Duration, FaultChoice, Stage, Waiver
from chaos.triage import Incident
from chaos.triage.known import root_cause
from chaos.util import clock
from chaos.util.histogram import Histogram
from tests.checks.story import Story, attempt, incident
from tests.metrics.scraping import Samples

FAULTS = [FaultChoice("kill-engine"), FaultChoice("freeze-api"), FaultChoice("disconnect-rst")]


def families(*stories):
    evaluator = Evaluator()
    evaluator.replicas = [story.evaluator for story in stories]
    return metrics_of(evaluator, dict(enumerate(story.meters for story in stories)), "release")


def read(*stories):
    return Samples(families(*stories))


def test_the_counters_exist_before_anything_has_happened():
    early = Samples(metrics_of(Evaluator(), {0: Meters()}, "release"))
    for name in ("requests", "engine_deaths", "cancelled_errors", "outages", "violations"):
        assert early(f"{name}_total") == 0
    assert early("observing") == early("server_up") == 0


def test_a_steady_time_is_exported_within_2_percent():
    times = Histogram()
    times.add_all([0.0201] * 50)
    story = Story().requests(inter_token=times)
    story.settle(102)
    p95 = read(story)("recent_inter_token_seconds", percentile="95")
    assert p95 == pytest.approx(0.0201, rel=0.02)


def test_no_series_is_born_later_however_much_goes_wrong():
    story = Story(faults=FAULTS)
    before = read(story)
    for number in range(300):
        story.tell(events.Logged(150, incident("cancelled_error", 150, f"{number}")))
        for check in ("usage", f"plugin-{number}"):
            story.requests(attempt(150, violations=[Violation(check, "sum", "Wrong.")]))
        story.settle(151)
    cause = root_cause("RuntimeError", "CUDA error: an illegal memory access was encountered")
    story.kill(200, 260).sign(300, "log", Incident("engine_death", 300, ("death",), cause, ""))
    story.back(320).end()
    after = read(story)
    for suffix in ("_total", "_bucket", "_findings"):
        assert after.series(suffix) == before.series(suffix)
    assert after("engine_deaths_total", cause="cuda-illegal-access", injected="false") == 1
    assert after("engine_deaths_total", cause="unknown", injected="true") == 1
    assert after("requests_total", workload="chat", outcome="failed") == 600
    assert after("violations_total", check="usage") == after("violations_total", check="other")
    assert after("violations_total") == 600
    assert after("cancelled_errors_total", kind="unplanned") == 300
    assert after("verdict", verdict="fail") == after("verdict") == after("run_ended") == 1


def test_faults_show_while_active_and_leave_their_length_and_recovery():
    story = Story(faults=FAULTS).fire(150, 1, "freeze-api", lethal=False)
    assert read(story)("faults_active", fault="freeze-api") == read(story)("faults_active") == 1
    story.heal(152, 1, "freeze-api").tell(events.Resumed(153, "freeze-api", 0.4))
    story.kill(200, 260, number=2).sign(300, "exit").back(315)
    now = read(story)
    assert now("faults_active") == 0
    assert now("fault_seconds_total", fault="freeze-api") == 2
    assert now("recovery_seconds_bucket", fault="freeze-api", le="0.5") == 1
    assert now("recovery_seconds_sum", fault="kill-engine") == 60
    assert now("recovery_seconds_bucket", fault="kill-engine", le="50.0") == 0
    assert now("recovery_seconds_sum", fault="unplanned") == 15
    assert now("faults_active", fault="disconnect-rst") is None


def test_a_hang_behind_a_good_health_check_shows_during_and_after():
    story = Story().sign(200, "hang").tell(events.Aftermath(240, health_says_ok=True))
    assert read(story)("server_hung_but_healthy") == 1
    assert read(story)("server_down", injected="false") == read(story)("server_down") == 1
    after = read(story.tell(events.ServerUp(300)))
    assert after("server_hung_but_healthy") == after("server_down") == 0
    assert after("false_health_total", injected="false") == after("outages_total", kind="hang") == 1


def test_resources_that_are_unknown_or_out_of_date_are_left_out():
    story, used = Story(), {"api": events.ResourceUsage(memory=5)}
    assert read(story.tell(events.ResourceSample(150, used)))("server_memory_bytes") is None
    fresh = read(story.tell(events.ResourceSample(clock.now(), used)))
    assert fresh("server_memory_bytes", role="api") == 5
    assert fresh("server_threads") is fresh("server_growing") is fresh("server_tasks") is None
    assert read(story.sign(clock.now(), "exit"))("server_memory_bytes") is None


def test_each_replica_has_its_own_series_and_the_run_one_verdict():
    sound, dead = Story().busy(), Story(waivers=[Waiver("usage:*", "Known.")]).sign(200, "exit")
    dead.back(210).requests(attempt(250, violations=[Violation("usage", "sum", "Wrong.")]))
    dead.end()
    now = read(sound, dead)
    assert [now("engine_deaths_total", replica=number) for number in "01"] == [0, 1]
    assert now("findings", check="usage", severity="waived", replica="1") == 1
    assert now("verdict", verdict="fail") == now("verdict") == 1
    assert now("run_ended") == 0


@pytest.mark.parametrize(("elapsed", "expected"), [(10, 1), (70, 0), (100, 1), (900, 0)])
def test_load_is_not_expected_in_an_idle_stage_or_at_the_end(elapsed, expected):
    story = Story(stages=[Stage("hold", Duration(60)), Stage("idle", Duration(30))])
    assert read(story.tell(events.Tally(200, load_seconds=elapsed)))("load_expected") == expected


def test_a_peak_of_lag_outlasts_the_next_tally():
    effort = events.Effort(workers=2, cpu_seconds=1.5, busiest=0.9)
    now = read(Story().tell(events.Tally(102, lag=4, effort=effort), events.Tally(104)))
    assert (now("schedule_lag_seconds"), now("load_cpu_seconds_total")) == (4, 1.5)


def test_a_run_is_named_by_its_time_and_folder():
    started = Story().history.started
    assert run_name("20260101-120000-2", started) == "20260101-120000-2"
    assert run_name('v1.2 "rc"\udcff', started) == "19700101-000130-v1-2-rc-"
