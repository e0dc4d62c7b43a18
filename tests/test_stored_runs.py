"""Runs that earlier releases stored. Never regenerate one: add a folder for each new format."""

import json
import shutil

import pytest

from chaos.repro.script import script_for, sign_for
from chaos.run.bundle import read_bundle
from chaos.run.journal import FORMAT
from tests.harness import CLI, ROOT, started

STORED = sorted((ROOT / "tests/stored").iterdir())


@pytest.fixture(params=STORED, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    shutil.copytree(request.param, tmp_path / "old")
    return json.loads((request.param / "verdict.json").read_text())


def test_the_current_format_has_a_stored_run():
    assert f"format-{FORMAT}" in [folder.name for folder in STORED]


def test_it_is_judged_as_it_was(stored, tmp_path):
    with started([*CLI, "report", "old", "--out", "run"], tmp_path) as run:
        run.finish()
    assert (run.status, run.verdict["verdict"]) == (1, stored["verdict"]), run.output
    for key in ("totals", "faults", "workloads", "continuity"):
        assert run.verdict[key].items() >= stored[key].items()
    times = run.verdict["first_token_seconds"]
    assert times == pytest.approx(stored["first_token_seconds"], abs=0.0001)
    for now, then in zip(run.verdict["findings"], stored["findings"], strict=True):
        keys = ("signature", "severity", "count", "evidence", "bundle")
        assert [now[key] for key in keys] == [then[key] for key in keys]
        assert then["signature"] in (run.folder / "report.html").read_text()


def test_its_bundles_open(stored, tmp_path):
    for finding in stored["findings"]:
        bundle = read_bundle(tmp_path / "old" / finding["bundle"])
        assert bundle.finding.signature == finding["signature"]
        assert bundle.flights[0].path in script_for(bundle, sign_for(bundle))
