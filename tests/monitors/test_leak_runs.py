import sys

import pytest

from tests.harness import mock_command, soak

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

SCENARIO = """
duration = "15s"
users = 8
seed = 1
workloads = { completions = 1 }
leaks = { warm_up = "3s", interval = "100ms" }
"""


def soaked(folder, *options):
    (folder / "leaks.toml").write_text(SCENARIO)
    return soak(folder, "leaks.toml", "--", *mock_command("--token-interval", "0", *options))


def test_planted_leaks_are_measured(tmp_path):
    """Whether so short a run is steady enough for a finding depends on the machine's load."""
    run = soaked(tmp_path, "--defect", "memory-leak", "--defect", "fd-leak:20")
    assert run.signatures("error") <= {"leak:memory:api", "leak:descriptors:api"}
    slopes = {t["figure"]: t["per_request"] for t in run.verdict["trends"] if t["role"] == "api"}
    # The allocator's slack comes on top of what is kept.
    assert 1000 < slopes["memory"] < 6000
    assert slopes["descriptors"] == pytest.approx(1 / 20, rel=0.5)


def test_a_sound_server_has_trends_and_no_leak(tmp_path):
    run = soaked(tmp_path)
    assert (run.status, run.signatures("error")) == (0, set())
    assert "no steady growth" in run.output
