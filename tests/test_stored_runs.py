"""Runs that earlier releases stored. Never regenerate one: add a folder for each new format."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from chaos.repro.script import script_for, sign_for
from chaos.store.bundle import read_bundle
from chaos.store.journal import FORMAT
from tests.harness import CLI, ROOT, mock_command, soak, started
from tests.repro.commands import command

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


def test_it_does_not_differ_from_itself(stored, tmp_path):
    run = command(tmp_path, "compare", "old", "old")
    assert run.status in (0, 3), run.output
    assert all(finding["signature"] in run.output for finding in stored["findings"])


def test_it_serves_as_a_baseline(stored, tmp_path):
    run = command(tmp_path, "report", "old", "--baseline", "old", "--out", "run")
    assert run.status == 0, run.output
    assert run.signatures() == {finding["signature"] for finding in stored["findings"]}


@pytest.mark.slow
def test_it_is_resumed_with_its_findings(stored, tmp_path):
    (tmp_path / "old").rename(tmp_path / "run")
    with closing(sqlite3.connect(tmp_path / "run/journal.sqlite")) as database, database:
        database.execute(
            "UPDATE events SET body = json_set(body, '$.ending', 'stopped', '$.load_seconds', 6) "
            "WHERE kind = 'RunEnded'"
        )
    run = soak(tmp_path, "--resume", "--", *mock_command())
    assert run.status == 1, run.output
    assert run.signatures() >= {finding["signature"] for finding in stored["findings"]}
    assert run.totals["requests"] > stored["totals"]["requests"]
    resumed = run.verdict
    command(tmp_path, "report", "run", "--out", "again")
    again = json.loads((tmp_path / "again/verdict.json").read_text())
    for key in ("totals", "first_token_seconds"):
        assert again[key] == resumed[key]


@pytest.mark.slow
def test_its_bundle_is_replayed(stored, tmp_path):
    bundle = tmp_path / "old" / stored["findings"][0]["bundle"]
    server = mock_command("--defect", "no-done")
    run = command(tmp_path, "replay", bundle, "--times", "1", "--", *server)
    assert (run.status, "Came back in 1 of 1" in run.output) == (1, True), run.output
