"""Whole runs against a mock that is already there."""

import pytest

from tests.harness import soak, soaking
from tests.run.servers import QUICK, attachable, deaths

pytestmark = pytest.mark.slow
UNKNOWN = "engine_death:unknown-cause"


@pytest.mark.parametrize(
    ("defect", "means", "signature"),
    [
        ("engine-death", "log", "engine_death:cuda-illegal-access"),
        ("silent-death", "url", UNKNOWN),
    ],
)
def test_a_death_is_seen_by_any_means(tmp_path, defect, means, signature):
    with attachable(tmp_path, "--defect", f"{defect}:5") as mock:
        run = soak(tmp_path, *QUICK, "--workloads", "chat", *mock.options(means))
    assert (run.status, run.signatures(), deaths(run)) == (1, {signature}, (0, 1)), run.output
    assert run.totals["cancelled_errors"] == (0 if means == "log" else None)


def test_an_attached_server_is_not_killed_unasked(tmp_path):
    with attachable(tmp_path) as mock:
        run = soak(tmp_path, "smoke", *QUICK, *mock.options("pid"))
        assert mock.process.poll() is None
    assert (run.status, deaths(run)) == (0, (0, 0)), run.output
    assert "Skipped the fault kill-engine" in run.output
    assert "CancelledErrors: not observed" in run.output


def test_a_shutdown_under_load_is_not_a_death(tmp_path):
    with (
        attachable(tmp_path) as mock,
        soaking(tmp_path, *QUICK, "--duration", "1h", *mock.options("log")) as run,
    ):
        run.wait_for("Load on")
        mock.process.terminate()
        run.wait_for("(unplanned)")
        run.process.terminate()
        run.finish()
    assert (run.signatures(), deaths(run)) == ({"server-stopped"}, (0, 0)), run.output
