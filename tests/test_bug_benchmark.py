import os
import subprocess
import sys

import anyio
import pytest

from bench.bugs import defects, runs
from bench.bugs.__main__ import print_table
from bench.bugs.score import Score
from bench.bugs.soaks import SOAKS, Soak
from chaos.core.known_defects import Match
from tests.harness import ROOT, mock_command
from tests.report.runs import MadeUpRun

THREADS = SOAKS["threads"]
DEATH, CAUSE = "engine_death:RuntimeError", "EventLoopEndedError"


def test_every_soak_has_a_defect_to_find():
    assert {defect.soak for defect in defects.DEFECTS} == set(SOAKS)


def test_the_launcher_of_old_engines_finds_what_it_takes_from_the_stand_in():
    code = (
        "import sys, types, unittest.mock as mock\n"
        "for name in 'numpy torch transformers vllm vllm.utils'.split():\n"
        "    sys.modules[name] = mock.MagicMock()\n"
        "base = types.SimpleNamespace(ExecutorAsyncBase=object)\n"
        "sys.modules['vllm.executor.executor_base'] = base\n"
        "sys.path += ['bench/bugs/v0', 'chaos/standin/site']\n"
        "import standin_executor"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()


def test_a_find_counts_from_the_evidence_that_names_it_and_a_miss_fails(tmp_path, capsys):
    MadeUpRun().load(30).trouble(DEATH, evidence=[CAUSE]).save(tmp_path / "threads-1", "stopped")
    late = MadeUpRun().load(10).trouble(DEATH, evidence=["Another cause."]).load(40)
    late.trouble(DEATH, evidence=[CAUSE]).save(tmp_path / "threads-2")
    MadeUpRun().load(60).trouble(DEATH).save(tmp_path / "threads-3")

    assert print_table(tmp_path, [THREADS], [1, 2])
    assert not print_table(tmp_path, [THREADS], [1, 2, 3])
    output = capsys.readouterr().out
    assert "| 2/3 | 30, 50, missed |" in output
    assert f"error {DEATH} (threads)" in output


@pytest.mark.parametrize("ending", ["stopped", None])
def test_an_interrupted_run_is_neither_a_miss_nor_a_success(tmp_path, capsys, ending):
    MadeUpRun().load(10).trouble(DEATH, CAUSE).save(tmp_path / "threads-1")
    MadeUpRun().load(10).save(tmp_path / "threads-2", ending)

    assert not print_table(tmp_path, [THREADS], [1, 2])
    assert "| 1/1 | 10, not run |" in capsys.readouterr().out


def test_a_slow_median_fails(tmp_path):
    MadeUpRun().load(62).trouble(DEATH, CAUSE).save(tmp_path / "threads-1")
    assert not print_table(tmp_path, [THREADS], [1])


@pytest.mark.slow
def test_a_run_is_stopped_once_it_has_all_of_its_defects(tmp_path, monkeypatch):
    soak = Soak("mock", "--workloads sampling --faults none --duration 1h")
    wanted = defects.Defect("mock", "Stops", (Match(["sampling:stop-ignored:*"]),))
    monkeypatch.setattr(defects, "DEFECTS", [wanted])
    target = ["--", *mock_command("--defect", "ignores-stop")]

    async def run():
        with anyio.fail_after(120):
            await runs.run(soak, 1, tmp_path / "run", target, os.environ)

    anyio.run(run)
    assert Score(soak, tmp_path / "run").catch_up().seconds.keys() == {"Stops"}
