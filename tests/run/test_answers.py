"""Whole runs against a mock that keeps to the protocol and talks nonsense."""

import pytest

from tests.harness import mock_command, soaking
from tests.run.servers import launch

pytestmark = pytest.mark.slow
FLAWS = {
    "says-bangs": "degenerate",
    "says-nothing": "empty",
    "says-one-token": "one-token",
    "says-the-same": "identical",
    "says-a-loop": "looping",
    "says-anything": "disobeyed",
}
CHAT = ("--workloads", "chat", "--faults", "none")


@pytest.mark.parametrize("defect", FLAWS)
def test_from_mid_run_it_fails(tmp_path, defect):
    signature = f"answers:{FLAWS[defect]}:chat"
    mock = mock_command("--token-interval", "0", "--defect", f"{defect}:400")
    options = ("--users", "4", "--seed", "1", "--duration", "1h", "--until", signature)
    with soaking(tmp_path, *CHAT, *options, "--", *mock) as run:
        run.finish()
    assert run.status == 1, run.output
    assert signature in run.signatures("error")


def test_from_the_start_it_is_inconclusive_unless_declared_and_fails_against_a_baseline(tmp_path):
    def run(name, *options, defects=("says-bangs",)):
        (tmp_path / name).mkdir()
        fast = ("--token-interval", "0")
        return launch(tmp_path / name, *CHAT, *options, defects=defects, options=fast)

    bad = run("bad")
    assert bad.status == 3, bad.output
    assert "'!!!!" in bad.verdict["reasons"][0]
    assert "<h3>Answers</h3>" in (bad.folder / "report.html").read_text()
    declared = run("declared", "--random-weights")
    assert declared.status == 0, declared.output
    assert "With random weights" in declared.output
    sound = run("sound", defects=())
    assert sound.status == 0, sound.output
    worse = run("worse", "--baseline", sound.folder, "--duration", "1h", "--fail-fast")
    assert worse.signatures("error") == {"answers:degenerate:chat"}
