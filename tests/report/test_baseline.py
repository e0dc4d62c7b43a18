"""`--baseline` with several replicas."""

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
