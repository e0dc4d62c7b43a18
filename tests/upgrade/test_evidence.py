import pytest

from chaos.report.compare.change import Change
from chaos.report.compare.comparison import Comparison, compare_runs, conclude
from chaos.report.compare.findings import FindingChange
from chaos.report.compare.logprobs import LogprobChanges, ProbeChange
from chaos.report.stored_run import read_for_comparison
from chaos.upgrade.evidence import TRIES, Evidence, Trials, weigh_known_defects, weigh_replays
from chaos.upgrade.second_pair import SecondPair, needs_repeat, weigh_failed_repeat, weigh_repeat
from tests.report.runs import MadeUpRun

CLEAN = Trials(0, TRIES)


def finding(status="new", counts=(0, 3), **flags):
    return FindingChange("hang", status, "error", "It hung.", *counts, **flags)


def figure(direction="worse", unit="seconds", **flags):
    return Change("Figure", unit, 2, 1, None, direction, **flags)


def comparison(*rows, unshared=()):
    findings = [row for row in rows if isinstance(row, FindingChange)]
    changes = [row for row in rows if isinstance(row, Change)]
    return Comparison(
        result="regression",
        old=None,
        new=None,
        warnings=[],
        findings=findings,
        changes=changes,
        logprobs=LogprobChanges(),
        unshared_workloads=list(unshared),
    )


def repeat(first, *rows, crossed=(), is_whole=True, replays=None):
    crossed = crossed or [figure("same"), figure("same")]
    pair = SecondPair(comparison(*rows), *map(comparison, crossed), is_whole, None)
    weigh_repeat(first, pair, replays or {})


def two_pairs(folder, *runs):
    """The runs are old, new, old again and new again."""
    old, new, old_again, new_again = (
        read_for_comparison(str(run.save(folder / str(place))), [])
        for place, run in enumerate(runs)
    )
    pairs = (old, new), (old_again, new_again), (old, new_again), (old_again, new)
    first, *others = (compare_runs(*pair, 0.1, False) for pair in pairs)
    weigh_repeat(first, SecondPair(*others, True, new_again.verdict), {})
    first.result = conclude(first.findings, first.changes, first.doubts)
    return first


@pytest.mark.parametrize(
    ("own", "other", "is_confirmed"),
    [
        (Trials(2, 2), CLEAN, True),
        (Trials(4, 6), CLEAN, True),
        (Trials(1, 1), CLEAN, False),
        (Trials(3, 8), CLEAN, False),
        (Trials(0, 8), CLEAN, False),
        (Trials(8, 8), Trials(1, 8), False),
        # It never had a chance on the other build.
        (Trials(8, 8), Trials(0, 0), False),
    ],
)
def test_what_confirms_a_difference(own, other, is_confirmed):
    assert Evidence(own, other).is_confirmed == is_confirmed


@pytest.mark.parametrize(
    "row", [finding(regression=True), finding(undecided=True), finding("fixed", (3, 0))]
)
def test_a_finding_that_replays_on_the_other_build_is_neither_new_nor_fixed(row):
    weigh_replays(comparison(row), {"hang": Evidence(other=Trials(1, 3))})
    assert (row.status, row.regression, row.undecided) == ("as before", False, False)


def test_replays_decide_what_the_soaks_were_too_short_for():
    new, gone, warning = finding(undecided=True), finding("not seen", (1, 0)), finding()
    evidence = {"hang": Evidence(Trials(2, 2), CLEAN)}
    weigh_replays(comparison(new, gone, warning), evidence)
    assert (new.regression, new.undecided, gone.status) == (True, False, "fixed")
    assert not warning.regression
    assert not needs_repeat(comparison(new, figure(regression=True)), evidence)


def test_a_finding_that_never_replays_is_not_cleared():
    row, evidence = finding(regression=True), {"hang": Evidence(CLEAN, CLEAN)}
    weigh_replays(comparison(row), evidence)
    assert row.regression
    assert needs_repeat(comparison(row), evidence)


@pytest.mark.parametrize(
    ("second", "regression", "undecided"),
    [
        ([finding(regression=True)], True, False),
        ([finding(undecided=True)], True, False),
        ([], False, True),
    ],
)
def test_a_second_pair_of_soaks_and_a_finding(second, regression, undecided):
    row = finding(regression=True)
    repeat(comparison(row), *second)
    assert (row.regression, row.undecided) == (regression, undecided)


@pytest.mark.parametrize(
    ("second", "regression", "suspect"),
    [
        (figure(regression=True), True, False),
        (figure("same", suspect=True), False, True),
        (figure("unknown"), False, True),
        (figure("same"), False, False),
    ],
)
def test_a_second_pair_of_soaks_and_a_figure(second, regression, suspect):
    first = comparison(figure(regression=True))
    repeat(first, second)
    (row,) = first.changes
    assert (row.regression, row.suspect) == (regression, suspect)


def test_a_rare_defect_of_the_old_build_does_not_clear_a_frequent_one():
    row, evidence = finding(regression=True, has_risen=True), {"hang": Evidence(other=Trials(1, 7))}
    weigh_replays(comparison(row), evidence)
    assert (row.status, row.regression) == ("more often", True)
    assert needs_repeat(comparison(row), evidence)

    row = finding(regression=True)
    repeat(comparison(row), finding("more often", (1, 500), regression=True))
    assert (row.status, row.regression) == ("more often", True)


@pytest.mark.parametrize(
    ("lost", "signature", "is_repeated"),
    [
        ("feature", "regression:feature:n", False),
        ("workload", "regression:workload:messages", False),
        # It ran and never did its job, which may be chance.
        ("workload", "regression:workload:tools", True),
    ],
)
def test_a_refusal_needs_no_second_pair(lost, signature, is_repeated):
    row = FindingChange(signature, "new", "error", "Lost.", 0, 1, regression=True, lost=lost)
    assert needs_repeat(comparison(row, unshared=["messages"]), {}) == is_repeated


@pytest.mark.parametrize("is_worse_again", [True, False])
def test_a_second_pair_settles_what_an_unshared_workload_left_open(is_worse_again):
    first = comparison(
        finding(undecided=True), figure(suspect=True, is_provisional=True), unshared=["messages"]
    )
    assert needs_repeat(first, {})
    again = [finding(regression=True), figure(regression=True)]
    repeat(first, *(again if is_worse_again else [figure("same")]))
    (row,), (speed,) = first.findings, first.changes
    assert (row.regression, row.undecided) == (is_worse_again, not is_worse_again)
    assert (speed.regression, speed.suspect) == (is_worse_again, False)


def test_a_loss_of_speed_that_an_unshared_workload_hid_shows_in_the_second_pair():
    first = comparison(figure("better", is_provisional=True), unshared=["tools"])
    assert needs_repeat(first, {})
    repeat(first, figure(regression=True))
    assert [(one.regression, one.suspect) for one in first.changes] == [(False, True)]


@pytest.mark.parametrize("flags", [{"regression": True}, {"suspect": True, "is_provisional": True}])
def test_a_shorter_or_interrupted_second_pair_clears_no_figure(flags):
    first = comparison(figure(**flags))
    repeat(first, figure("same"), is_whole=False)
    assert [(one.regression, one.suspect) for one in first.changes] == [(False, True)]


def failing(times):
    """A run of 600 requests, and `times` failures that are spread over it."""
    run = MadeUpRun()
    for tally in range(30):
        share = times * (tally + 1) // 30 - times * tally // 30
        run.load(2, failing="f" if share else None, failures=share)
    return run


@pytest.mark.parametrize(
    ("counts", "result", "status"),
    [
        # A rare defect of both builds.
        ((0, 2, 2, 0), "no regression", "as before"),
        ((2, 0, 0, 2), "no regression", "as before"),
        ((0, 2, 2, 2), "no regression", "as before"),
        ((9, 0, 9, 9), "no regression", "as before"),
        ((0, 2, 0, 0), "inconclusive", "new"),
        ((0, 0, 0, 2), "inconclusive", "new"),
        # The old build broke in its second soak.
        ((4, 150, 600, 150), "inconclusive", "more often"),
        ((4, 150, 4, 4), "inconclusive", "more often"),
        ((4, 4, 4, 150), "inconclusive", "more often"),
        ((1, 0, 0, 150), "inconclusive", "new"),
        ((0, 150, 1, 0), "inconclusive", "new"),
        ((4, 150, 4, 150), "regression", "more often"),
    ],
)
def test_a_finding_is_cleared_only_if_the_old_build_has_it_as_often(
    counts, result, status, tmp_path
):
    found = two_pairs(tmp_path, *map(failing, counts))
    assert (found.result, [one.status for one in found.findings]) == (result, [status])


@pytest.mark.parametrize("has_risen", [False, True])
def test_a_replay_on_the_old_build_clears_what_is_rare_in_the_second_pair_too(has_risen):
    first = comparison(finding("as before"))
    late = finding(regression=True, has_risen=has_risen)
    repeat(first, late, replays={"hang": Evidence(other=Trials(1, 3))})
    assert [(one.regression, one.undecided) for one in first.findings] == [(False, has_risen)]


def test_the_second_pairs_doubts_count(tmp_path):
    died = MadeUpRun().load(4).die()
    found = two_pairs(tmp_path, failing(0), failing(0), died, failing(0))
    assert found.result == "inconclusive"
    assert found.doubts[0].startswith("In the second pair: A loss in")


def test_a_second_pair_that_cannot_run_leaves_speed_undecided():
    first = comparison(figure(regression=True), figure(unit="count", regression=True))
    weigh_failed_repeat(first, "No server answers.")
    assert [(one.regression, one.suspect) for one in first.changes] == [
        (False, True),
        (True, False),
    ]
    assert first.doubts == ["The soaks could not be repeated. No server answers."]


@pytest.mark.parametrize("first_row", [figure(suspect=True), figure("same")])
def test_an_unshared_workload_does_not_let_a_slowed_old_soak_hide_a_loss(first_row):
    first_row.is_provisional = True
    first = comparison(first_row, unshared=["tools"])
    crossed = [figure(suspect=True, is_provisional=True), figure("same")]
    repeat(first, figure("same"), crossed=crossed)
    assert [(one.regression, one.suspect) for one in first.changes] == [(False, True)]


@pytest.mark.parametrize("worse_pair", [0, 1])
@pytest.mark.parametrize("slowed", ["old", "new"])
def test_a_loss_of_speed_is_chance_only_if_the_new_builds_soak_was_the_odd_one(worse_pair, slowed):
    pairs, crossed = [figure("same"), figure("same")], [figure("same"), figure("same")]
    pairs[worse_pair] = figure(regression=True)
    crossed[worse_pair if slowed == "old" else 1 - worse_pair] = figure(regression=True)
    first = comparison(pairs[0])
    repeat(first, pairs[1], crossed=crossed)
    assert [(one.regression, one.suspect) for one in first.changes] == [(False, slowed == "old")]


@pytest.mark.parametrize(("before", "after"), ["FW", "WF", "W-", "-W"])
def test_no_second_pair_explains_away_a_figure_that_is_not_timed(before, after):
    rows = {"F": [figure("same", "count")], "W": [figure(unit="count", regression=True)], "-": []}
    first = comparison(*rows[before])
    repeat(first, *rows[after])
    assert [(one.regression, one.suspect) for one in first.changes] == [(False, True)]


def test_logprobs_that_differ_only_in_the_second_pair_are_not_said_to_agree():
    first, again = comparison(), comparison()
    again.logprobs = LogprobChanges(9, 0.5, [ProbeChange(100, 3.0, True, True, False)])
    weigh_repeat(first, SecondPair(again, again, again, True, None), {})
    assert "differ in 1 of 9" in str(first.logprobs)


def test_a_percentile_that_is_too_uncertain_to_blame_clears_nothing():
    first = comparison(figure(regression=True))
    repeat(first, Change("Figure", "seconds", 1, 2, None, "same", tolerated=0.1))
    assert [(one.regression, one.suspect) for one in first.changes] == [(False, True)]


@pytest.mark.parametrize(
    ("times", "result"),
    [
        ((10, 20, 10, 10), "no regression"),
        ((10, 20, 10, 20), "inconclusive"),
        ((10, 20, 20, 20), "inconclusive"),
        ((20, 20, 10, 20), "inconclusive"),
    ],
)
def test_a_second_pair_weighs_a_single_recovery(times, result, tmp_path):
    runs = (MadeUpRun().load(20).kill(seconds).load(4) for seconds in times)
    assert two_pairs(tmp_path, *runs).result == result


def test_a_loss_of_speed_that_may_be_noise_gets_a_second_pair():
    assert needs_repeat(comparison(figure(suspect=True)), {})
    assert not needs_repeat(comparison(figure(unit="count", suspect=True)), {})


@pytest.mark.parametrize(
    ("in_old", "flags", "is_cleared"),
    [
        (("race", "error"), {"undecided": True}, True),
        (("race", "error"), {"undecided": True, "has_risen": True}, False),
        (("race", "error"), {"regression": True}, False),
        (("race", "warning"), {"undecided": True}, False),
        (("other", "error"), {"undecided": True}, False),
    ],
)
def test_a_rare_form_of_a_defect_that_the_old_build_has(in_old, flags, is_cleared):
    known, label = in_old
    common = FindingChange("cut", "as before", label, "It was cut.", 5, 5, known=known)
    rare = finding(counts=(0, 1), known="race", **flags)
    weigh_known_defects(comparison(common, rare))
    assert rare.is_open != is_cleared
