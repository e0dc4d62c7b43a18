import subprocess

import pytest

from chaos.events import Tally
from chaos.store.journal import read_journal
from tests.harness import CLI, ROOT
from tests.run.servers import launch

EXAMPLES = ROOT / "examples"
BROKEN = """
from chaos.workloads import Workload

class Broken(Workload):
    name = "broken"
    summary = "Raises."

    def session(self, rng):
        yield 1 / 0
"""
STAGES = """
faults = []
[[stages]]
kind = "hold"
duration = "5s"
rate = 200
users = 2
"""


def test_the_example_plugin_runs_its_workload_and_fault(tmp_path):
    run = launch(tmp_path, EXAMPLES / "plugin.toml", "--duration", "3s")

    assert run.status == 0, run.output
    assert run.verdict["workloads"]["parrot"] > 0
    assert run.verdict["faults"] == {"scrape-flood": 1}


@pytest.mark.slow
def test_a_plugin_that_raises_is_not_held_against_the_server(tmp_path):
    (tmp_path / "broken.py").write_text(BROKEN)
    arguments = ["--plugin", "broken.py", "--workloads", "broken,chat", "--duration", "2s"]
    run = launch(tmp_path, *arguments)

    assert (run.status, run.signatures()) == (3, set())
    assert "ZeroDivisionError: division by zero (broken.py, line 9)" in run.output


@pytest.mark.slow
def test_arrivals_beyond_the_cap_are_undelivered_and_spoil_a_pass(tmp_path):
    (tmp_path / "stages.toml").write_text(STAGES)
    run = launch(tmp_path, "stages.toml", "--duration", "4s")

    tallies = [e for e in read_journal(run.folder / "journal.sqlite") if isinstance(e, Tally)]
    assert max(tally.in_flight for tally in tallies) <= 2
    assert run.status == 3, run.output
    assert run.totals["undelivered"] > run.totals["requests"] > 0


def test_list_describes_the_built_in_parts_and_a_plugins():
    command = [*CLI, "list", "--plugin", EXAMPLES / "plugin.py"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    names = {line.split()[0] for line in output.splitlines() if line[:2] == "  " and line[2] != " "}
    assert {"chat", "kill-engine", "engine-death", "logprobs", "smoke"} <= names
    assert {"parrot", "scrape-flood", "slow-first-token"} <= names
