"""`vllm-chaos compare`."""

import json
import re
from itertools import count

import pytest

from chaos import events
from chaos.scenario import Waiver, WorkloadChoice
from chaos.util.histogram import Histogram
from tests.checks.story import incident
from tests.cli.test_commands import invoke
from tests.report.runs import HOSTILE, MadeUpRun


@pytest.fixture
def compare(tmp_path):
    numbers = count()

    def run(old, new, *options, ending="completed"):
        before = old.save(tmp_path / f"run-{next(numbers)}")
        after = new.save(tmp_path / f"run-{next(numbers)}", ending)
        result = invoke("compare", before, after, "--json", *options)
        assert result.output, result.exception
        found = json.loads(result.output)
        found["fates"] = {fate["signature"]: fate for fate in found["findings"]}
        found["regressed"] = {one["name"] for one in found["changes"] if one["regression"]}
        return found | {"status": result.exit_code}

    return run


def test_a_new_error_is_a_regression_and_a_new_warning_only_when_strict(compare):
    def warned():
        return MadeUpRun().load(20).trouble("odd", severity="warning")

    assert compare(MadeUpRun().load(70), MadeUpRun().load(20).die())["status"] == 1
    assert compare(MadeUpRun().load(20), warned())["status"] == 0
    assert compare(MadeUpRun().load(70), warned(), "--strict")["status"] == 1
    waived = MadeUpRun(waivers=[Waiver("*", "Known.")]).load(60).die().load(4)
    assert compare(MadeUpRun().load(20), waived)["status"] == 0


def test_a_new_error_that_the_old_run_could_have_missed_is_inconclusive(compare):
    found = compare(MadeUpRun().load(20), MadeUpRun().load(20).die())
    (fate,) = found["findings"]
    assert (found["status"], fate["regression"], fate["undecided"]) == (3, False, True)
    assert "That takes 400 more requests" in fate["remark"]
    assert compare(MadeUpRun().load(20), MadeUpRun().load(20, failing="f"))["status"] == 1

    logged = MadeUpRun().load(20)
    logged.tell(events.Logged(logged.now, incident("cancel_scope", logged.now)))
    assert compare(MadeUpRun(sees=()).load(400), logged)["status"] == 3


@pytest.mark.parametrize(("old_seconds", "status"), [(4, 3), (40, 1)])
def test_an_old_server_that_died_early_hides_no_loss_of_speed(old_seconds, status, compare):
    found = compare(MadeUpRun().load(old_seconds).die(), MadeUpRun().load(40, gap=0.1))
    assert found["status"] == status
    assert any("would not show" in doubt for doubt in found["doubts"]) == (status == 3)


@pytest.mark.parametrize(("old_seconds", "status"), [(60, 3), (500, 1)])
def test_a_new_leak_is_a_regression_only_if_the_old_run_has_a_trend(old_seconds, status, compare):
    found = compare(MadeUpRun().load(old_seconds), MadeUpRun().load(500, leak=3000))
    assert found["status"] == status


@pytest.mark.parametrize("failures", [1, 500])
def test_one_occasion_is_fixed_only_after_three_times_the_requests(failures, compare):
    def old():
        return MadeUpRun().load(40, requests=500).load(2, failing="f", failures=failures)

    short = compare(old(), MadeUpRun().load(80, requests=500))["fates"]["f"]
    assert short["status"] == "not seen"
    needed = int(short["remark"].split()[6].replace(",", ""))
    assert 20_000 + needed == pytest.approx(3 * (10_020 + failures), rel=0.002)
    assert compare(old(), MadeUpRun().load(130, requests=500))["fates"]["f"]["status"] == "fixed"


def test_a_steady_defect_is_soon_fixed_unless_the_new_run_could_not_show_it(compare):
    def old(**scenario):
        run = MadeUpRun(**scenario).load(40, failing="f", failures=5)
        return run.tell(events.Logged(run.now, incident("exception", run.now)))

    assert compare(old(), MadeUpRun().load(4))["fates"]["f"]["status"] == "fixed"
    fates = compare(old(), MadeUpRun(sees=()).load(400))["fates"]
    assert fates["f"]["status"] == "fixed"
    assert "skipped its check" in fates["exception:KeyError"]["remark"]
    other = MadeUpRun(workloads=[WorkloadChoice("tools")]).load(400)
    assert compare(old(), other)["fates"]["f"]["remark"] == "The new run went without chat."


def test_what_a_fault_provoked_is_counted_by_firing(compare):
    def run(*hanging):
        made = MadeUpRun().load(4)
        for clients in hanging:
            made.kill(clients_waiting=clients).load(4)
        return made

    name = "aftermath:clients-left-hanging@kill-engine"
    fate = compare(run(16, 0, 0), run(0, 0).load(400))["fates"][name]
    assert fate["remark"] == "Ruling out the old rate takes 7 more firings of kill-engine."
    assert compare(run(16, 0, 0), run(*[0] * 9))["fates"][name]["status"] == "fixed"


@pytest.mark.parametrize(("failures", "status"), [(5, "as before"), (15, "more often")])
def test_a_known_error_regresses_by_being_more_frequent(failures, status, compare):
    old, new = (MadeUpRun().load(60, failing="f", failures=n) for n in (5, failures))
    found = compare(old, new)
    assert (found["fates"]["f"]["status"], found["status"]) == (status, int(failures > 5))


@pytest.mark.parametrize(("message", "status"), [("'triggers'", 0), ("'other'", 3)])
def test_a_known_defect_of_the_old_run_covers_no_other_cause(message, status, compare):
    def run(message):
        signature = "requests:http-400:chat:invalid-grammar-specification"
        evidence = [f"Invalid grammar specification: {message}"]
        return MadeUpRun().load(20).trouble(signature, evidence=evidence).load(2)

    assert compare(run("'triggers'"), run(message))["status"] == status


def test_a_slower_server_is_a_regression_unless_the_load_differs(compare):
    found = compare(MadeUpRun().load(200), MadeUpRun().load(200, gap=0.06, requests=10))
    slower = {f"Between tokens, {figure}" for figure in ("mean", "p95", "p99")}
    assert found["regressed"] == {*slower, "Chunks a second, per server"}
    assert found["warnings"] == []
    found = compare(MadeUpRun(users=8).load(60), MadeUpRun(users=64).load(60, gap=0.06))
    assert found["status"] == 0
    assert "The runs differ in users: 8 before, 64 now." in found["warnings"]


def test_crossing_the_bound_of_a_bucket_is_no_regression(compare):
    found = compare(MadeUpRun().load(200, gap=0.0197), MadeUpRun().load(200, gap=0.0203))
    p95 = next(change for change in found["changes"] if change["name"] == "Between tokens, p95")
    assert (p95["old"], p95["new"]) == pytest.approx((0.0199, 0.0205), rel=0.02)
    assert found["status"] == 0


def test_a_slow_spell_is_no_regression_though_thousands_of_samples_have_it(compare):
    found = compare(MadeUpRun().load(240), MadeUpRun().load(100).load(40, gap=0.07).load(100))
    mean = next(change for change in found["changes"] if change["name"] == "Between tokens, mean")
    assert mean["new"] > 1.25 * mean["old"]
    assert found["result"] == "inconclusive"


@pytest.mark.parametrize(
    ("before", "after", "regressed"),
    [
        ([10, 11, 10, 9], [20, 21, 19, 20], True),
        ([10, 30, 9], [25, 14, 31], False),
        ([9], [90], False),
    ],
)
def test_recovery_needs_several_firings_that_agree(before, after, regressed, compare):
    old, new = MadeUpRun().load(4), MadeUpRun().load(4)
    for run, times in (old, before), (new, after):
        for takes in times:
            run.kill(takes).load(4)
    assert bool(compare(old, new)["regressed"]) == regressed


def test_a_leak_is_compared_by_its_slope(compare):
    def run(leak, seed):
        return MadeUpRun(seed=seed).load(500, leak=leak)

    assert compare(run(3000, 1), run(3000, 2))["status"] == 0
    found = compare(run(3000, 1), run(9000, 2))
    (change,) = (change for change in found["changes"] if change["regression"])
    assert found["fates"]["leak:memory:api"]["status"] == "steeper"
    assert change["difference"][1] < 6e6 < change["difference"][2]
    assert compare(run(3000, 1), run(0, 2))["fates"]["leak:memory:api"]["status"] == "fixed"


def test_a_loss_that_noise_hides_is_not_called_tolerable(tmp_path):
    old = MadeUpRun().load(48, requests=100).save(tmp_path / "old")
    new = MadeUpRun(sees=("process",))
    for requests in (45, 105) * 6:
        new.load(4, requests=requests)
    result = invoke("compare", old, new.save(tmp_path / "new"))
    (row,) = (line for line in result.output.splitlines() if line.startswith("Chunks a second"))
    assert row.endswith("may be worse")
    assert "1 figure worsened by more than the tolerance" in result.output
    assert 'what was observed: ["log","process"] before, ["process"] now' in result.output
    assert result.exit_code == 3


@pytest.mark.parametrize(
    ("how", "status"), [("idle", 1), ("unsupported", 1), ("not chosen", 0), ("waived", 0)]
)
def test_a_workload_that_no_longer_does_its_job_is_a_regression(how, status, compare):
    both = [WorkloadChoice("chat"), WorkloadChoice("tools")]
    old = MadeUpRun(workloads=both).load(20)
    tried = events.Tally(120, [events.Count("tools", "ok", "", 500)])
    old.tell(events.Tally(120, tried.counts, exercised={"tools": 500}))
    if how == "idle":
        new = MadeUpRun(workloads=both).load(20).tell(tried)
    else:
        new = MadeUpRun(waivers=[Waiver("regression:*", "Known.")] * (how == "waived")).load(20)
    if how in ("unsupported", "waived"):
        new.tell(events.Skipped(120, "workload", "tools", "No parser.", is_unsupported=True))
    found = compare(old, new)
    assert found["status"] == status
    assert ("regression:workload:tools" in found["fates"]) == (how != "not chosen")


@pytest.mark.parametrize(
    ("how", "status"), [("refused", 1), ("ignored", 3), ("never had", 0), ("waived", 0)]
)
def test_a_feature_that_is_gone(how, status, compare):
    old, new = MadeUpRun(), MadeUpRun(waivers=[Waiver("regression:*", "OK.")] * (how == "waived"))
    old.events[-1].trials = {"n": events.FeatureTrial("refused" if how == "never had" else "works")}
    new.events[-1].trials = {
        "n": events.FeatureTrial("no effect" if how == "ignored" else "refused")
    }
    assert compare(old.load(20), new.load(20))["status"] == status


def test_replicas_that_differ_have_lost_nothing_against_themselves(compare):
    run = MadeUpRun(replicas=2)
    for load in (event for event in run.events if isinstance(event, events.LoadStarted)):
        load.trials = {"top-logprobs": events.FeatureTrial("works", limit=20 - 15 * load.replica)}
    assert compare(run.load(20), run)["status"] == 0


def test_a_lost_feature_can_be_waived_afterwards(compare):
    old, new = MadeUpRun(), MadeUpRun()
    old.events[-1].trials = {"n": events.FeatureTrial("works")}
    new.events[-1].trials = {"n": events.FeatureTrial("refused")}
    waiver = "--waive", "regression:feature:n=Nobody uses it."
    assert compare(old.load(20), new.load(20), *waiver)["status"] == 0


@pytest.mark.parametrize(("seeing", "status"), [(0, 3), (1, 0)])
def test_a_new_run_that_sees_less_than_the_old_settles_nothing(seeing, status, compare):
    runs = MadeUpRun(sees=("log",)), MadeUpRun(sees=("log",))
    runs[seeing].tell(events.SourceStatus(100, "metrics", True))
    assert compare(*(run.load(20) for run in runs))["status"] == status


def test_a_killed_run_shows_nothing_either_way(compare):
    assert compare(MadeUpRun().load(20), MadeUpRun().load(20), ending=None)["status"] == 3


def test_the_table_has_intervals_and_keeps_text_harmless(tmp_path):
    old = MadeUpRun(model=HOSTILE).load(40).save(tmp_path / "old")
    new = MadeUpRun().load(40, gap=0.05).trouble(HOSTILE, HOSTILE).save(tmp_path / "new")
    shown = invoke("compare", old, new).output
    (row,) = (line for line in shown.splitlines() if line.startswith("Between tokens, mean"))
    assert row.split()[3:9] == ["25", "ms", "50", "ms", "+25", "ms"]
    assert row.endswith("ms)  REGRESSION")
    assert "\x1b" not in shown
    assert "\n# Heading" not in shown


def test_an_exception_is_the_same_finding_during_a_fault_and_without(compare):
    def run(fault):
        made = MadeUpRun().load(20)
        if fault:
            made.tell(events.FaultFired(made.now, 1, fault, False))
        made.tell(events.Logged(made.now, incident("exception", made.now)))
        if fault:
            made.tell(events.FaultEnded(made.now, 1, fault, "", True))
        return made.load(20)

    fates = compare(run("nudge"), run(None))["findings"]
    assert [(f["signature"], f["status"]) for f in fates] == [("exception:KeyError", "as before")]


def test_it_opens_with_its_answer_and_what_it_could_have_detected(tmp_path):
    old = MadeUpRun().load(300).save(tmp_path / "old")
    new = MadeUpRun().load(60).die().kill(exit_status=0).load(30).save(tmp_path / "new")
    opening, _, rest = invoke("compare", old, new).output.partition("\n\n")
    assert opening.startswith("Result: REGRESSION\n  New: The engine died, and no fault caused it.")
    assert "strikes 1 request in 300," in opening
    assert re.search(r"about \d+% in throughput, 1\d% in time to first token", opening)
    assert "[known defect exit-status-0]\n  NEW warning aftermath:exit-status-0@kill-engine" in rest


@pytest.mark.parametrize(("times", "status"), [(4, 0), (12, 3)])
def test_a_rare_error_that_jumps_is_not_called_unchanged(times, status, compare):
    def run(times):
        made = MadeUpRun()
        for _ in range(times):
            made.load(2, failing="f", failures=1).load(4)
        return made.load(100 - 6 * times)

    found = compare(run(1), run(times))
    assert (found["status"], found["fates"]["f"]["has_risen"]) == (status, bool(status))


def test_no_loss_of_over_all_the_throughput_is_called_detectable(compare):
    def uneven():
        return MadeUpRun().load(8, requests=1).load(4, requests=200).load(8, requests=1)

    changes = {one["name"]: one for one in compare(uneven(), uneven())["changes"]}
    assert changes["Chunks a second, per server"]["difference"]
    assert changes["Chunks a second, per server"]["detectable"] is None


@pytest.mark.parametrize("gap", [0.025, 0.4])
def test_a_gained_workload_leaves_speed_unsettled_however_it_looks(gap, compare):
    both = [WorkloadChoice("chat"), WorkloadChoice("messages")]
    old, new = MadeUpRun(workloads=both), MadeUpRun(workloads=both)
    old.events[-1].workloads = ["chat"]
    new.tell(events.Tally(new.now, exercised={"messages": 1}))
    found = compare(old.load(60), new.load(60, gap=gap))
    assert (found["status"], found["unshared_workloads"]) == (3, ["messages"])


def test_a_known_defect_can_be_waived_afterwards_by_its_id(compare):
    signature = "aftermath:exit-status-0"
    old, new = MadeUpRun().load(70), MadeUpRun().load(20).trouble(signature)
    assert compare(old, new)["fates"][signature]["regression"]
    waived = compare(old, new, "--waive", "exit-status-0=Known.", "--waive", "exit-staus=Typo.")
    assert waived["status"] == 0
    assert [one for one in waived["warnings"] if "waiver" in one] == [
        "The waiver exit-staus matches no finding of these runs."
    ]


def with_output(run, output):
    """`output` gives it for one tally."""
    for tally in (event for event in run.events if isinstance(event, events.Tally)):
        tally.output = output(tally)
    return run


def stepping(step, per_chunk):
    """Ten users of a server that sends a chunk at each step."""
    chunks = round(20 / step)
    tokens = per_chunk * chunks
    run = MadeUpRun().load(60, gap=step, requests=chunks // 30)
    return with_output(run, lambda _: events.Output(tokens, step * chunks, tokens, chunks))


@pytest.mark.parametrize(
    ("old", "new", "regressed"),
    [
        # Speculation is lost, or gained, and each step takes longer with it.
        ((0.02, 3), (0.015, 1), {"Tokens a second, per server", "Time per token, mean"}),
        ((0.01, 1), (0.02, 3), set()),
        ((0.02, 3), (0.02, 3), set()),
    ],
)
def test_speed_is_judged_by_tokens_however_many_a_chunk_holds(old, new, regressed, compare):
    found = compare(stepping(*old), stepping(*new))
    assert (found["regressed"], found["status"]) == (regressed, int(bool(regressed)))


def test_a_run_that_counted_no_tokens_is_compared_by_its_chunks(compare):
    found = compare(MadeUpRun().load(60, requests=100), stepping(0.025, 1))
    assert found["regressed"] == {"Chunks a second, per server"}


@pytest.mark.parametrize(("seconds", "status"), [(0.05, 0), (0.2, 1)])
def test_a_server_without_streams_is_judged_by_its_reply_time(seconds, status, compare):
    def run(seconds):
        made = MadeUpRun().load(60)
        for tally in (event for event in made.events if isinstance(event, events.Tally)):
            tally.first_token, tally.inter_token = Histogram(), Histogram()
        return with_output(made, lambda _: events.Output(reply_seconds=20 * seconds, replies=20))

    assert compare(run(0.05), run(seconds))["status"] == status


def test_faults_that_leave_no_time_to_measure_speed_settle_nothing(compare):
    found = compare(MadeUpRun().kill().load(20), MadeUpRun().kill().load(20, gap=0.1))
    assert found["status"] == 3
    assert found["doubts"][-1].startswith("Speed was not measured")


@pytest.mark.parametrize(("burst", "status"), [(2, 0), (60, 3)])
def test_a_burst_is_not_hidden_by_a_rare_error_of_the_old_run(burst, status, compare):
    def run(failures):
        made = MadeUpRun().load(10).load(2, failing="f").load(20)
        return made.load(2, failing="f", failures=failures).load(20)

    assert compare(run(1), run(burst))["status"] == status


def test_a_warning_that_became_an_error_is_not_as_before(compare):
    old, new = (MadeUpRun().load(20).trouble("odd", severity=s) for s in ("warning", "error"))
    assert (compare(old, new)["status"], compare(new, old)["status"]) == (3, 0)


@pytest.mark.parametrize(
    ("after", "status"),
    [([75, 55, 58, 62], 0), ([90, 88, 93, 91], 1), ([130, 40, 40, 40], 3)],
)
def test_faults_that_fired_once_are_judged_together(after, status, compare):
    def run(times):
        made = MadeUpRun().load(20)
        for number, takes in enumerate(times):
            made.kill(takes, f"kill-{number}").load(4)
        return made

    assert compare(run([60] * 4), run(after))["status"] == status
