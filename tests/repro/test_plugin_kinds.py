"""A plugin's findings, from a soak to a baseline and a replay."""

import json

import pytest

from tests.harness import mock_command, soak
from tests.repro.commands import command

pytestmark = pytest.mark.slow
PLUGIN = """
from chaos.checks import Check, FindingKind
from chaos.events import Logged

WORDS = "A task was cancelled.", "Its clean-up may be lost.", "Read the log."
KNOWN = FindingKind("mine", "error", *WORDS, needs=("log",), replay="log", baseline_softens=True)
ONCE = FindingKind("once", "error", *WORDS, replay="never")

class Mine(Check):
    name, summary = "cancels", "No task is cancelled."

    def observe(self, event):
        if isinstance(event, Logged):
            self.report_finding(KNOWN, detail=event.incident.kind, count=event.count)
            self.report_finding(ONCE)
            self.report("undeclared", "error", "Cancelled.")
"""


def test_a_plugins_kind_says_how_it_is_baselined_and_replayed(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    plugin, faulty = ["--plugin", "plugin.py"], mock_command("--defect", "cancelled-error-logged")
    options = ["--workloads", "chat", "--faults", "none", "--users", "1", "--duration", "3s"]
    run = soak(tmp_path, *plugin, *options, "--", *faulty)
    findings = {one["signature"]: one for one in run.verdict["findings"]}
    assert findings["mine:cancelled_error"]["advice"] == "Read the log.", run.output
    assert findings["once"]["bundle"] is None

    (tmp_path / "run").rename(tmp_path / "old")
    path = tmp_path / "old" / findings["mine:cancelled_error"]["bundle"]
    for loaded in (plugin, []):
        out = f"with-{len(loaded)}"
        command(tmp_path, "report", "old", "--baseline", "old", *loaded, "--out", out)
        judged = json.loads((tmp_path / out / "verdict.json").read_text())["findings"]
        errors = {one["signature"] for one in judged if one["severity"] == "error"}
        assert errors == {"once", "undeclared"}

    replay = command(tmp_path, "replay", path, *plugin, "--times", "1", "--", *faulty)
    assert (replay.status, "Came back in 1 of 1" in replay.output) == (1, True), replay.output
