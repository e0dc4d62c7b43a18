"""`--baseline` with several replicas, and with a server that has lost something."""

import pytest

from chaos import events
from tests.cli.test_commands import invoke
from tests.report.runs import MadeUpRun


def run_with(failures):
    run = MadeUpRun(replicas=len(failures)).load(900, requests=10)
    for replica, count in enumerate(failures):
        if count:
            trouble = events.Trouble("f", "logprobs", "error", "Wrong.", count)
            run.tell(events.Tally(run.now, troubles=[trouble]), replica=replica)
    return run


@pytest.mark.parametrize(
    ("before", "now", "status"),
    [
        ((200, 200), (200, 200), 0),
        ((400, 0), (400, 0), 0),
        ((400, 0), (0, 400), 0),
        ((200,), (200, 200), 0),
        ((400, 0), (400, 400), 1),
    ],
)
def test_replicas_are_pooled_on_both_sides(before, now, status, tmp_path):
    old, new = run_with(before).save(tmp_path / "old"), run_with(now).save(tmp_path / "new")
    result = invoke("report", new, "--baseline", old)
    assert result.exit_code == status, result.output


def against(tmp_path, old, new, *options):
    old, new = (run.load(900).save(tmp_path / name) for run, name in ((old, "old"), (new, "new")))
    return invoke("report", new, "--baseline", old, *options)


@pytest.mark.parametrize(
    ("outcome", "waivers", "status"),
    [
        ("works", (), 0),
        ("refused", (), 1),
        ("no effect", (), 3),
        ("no effect", ("--waive", "regression:feature:n=It works by hand."), 0),
    ],
)
def test_a_feature_that_worked(outcome, waivers, status, tmp_path):
    old, new = MadeUpRun(), MadeUpRun()
    old.events[-1].trials = {"n": events.FeatureTrial("works")}
    new.events[-1].trials = {"n": events.FeatureTrial(outcome)}
    result = against(tmp_path, old, new, *waivers)
    assert result.exit_code == status, result.output


@pytest.mark.parametrize(
    ("before", "now", "waivers", "status"),
    [
        ([0], [], (), 3),
        ([0], [], ("--waive", "regression:feature:metrics=It is behind a gateway now."), 0),
        ([], [], (), 0),
        ([1], [1], (), 0),
    ],
)
def test_metrics_that_some_replica_had(before, now, waivers, status, tmp_path):
    runs = [MadeUpRun(replicas=2, sees=("log",)) for _ in range(2)]
    for run, replicas in zip(runs, (before, now), strict=True):
        for replica in replicas:
            run.tell(events.SourceStatus(run.now, "metrics", True), replica=replica)
    result = against(tmp_path, *runs, *waivers)
    assert result.exit_code == status, result.output


def test_replicas_that_differ_have_lost_nothing_against_themselves(tmp_path):
    runs = [MadeUpRun(replicas=2) for _ in range(2)]
    for load in (e for run in runs for e in run.events if isinstance(e, events.LoadStarted)):
        load.trials = {
            "top-logprobs": events.FeatureTrial("works", limit=20 - 15 * load.replica),
            "n": events.FeatureTrial("no effect" if load.replica else "works"),
        }
    assert against(tmp_path, *runs).exit_code == 0
