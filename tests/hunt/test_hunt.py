import json
import signal

import pytest

from chaos.config.settings import settings_from
from chaos.core.options import Options
from chaos.hunt.search import HuntPlan, Search
from chaos.hunt.state import Candidate, HuntState, Round
from chaos.repro.shrink import Shrunk
from tests.harness import CLI, mock_command, started

pytestmark = pytest.mark.slow


def hunting(cwd, *options, defects=()):
    # So slow that a disconnect comes before the answer's end in a replay too.
    pace = ("--token-interval", "20ms") if defects else ()
    server = mock_command(*pace, *(word for defect in defects for word in ("--defect", defect)))
    load = "--out", "run", "--seed", 1, "--workloads", "scheduler", "--faults", "none"
    return started([*CLI, "hunt", *load, *options, "--", *server], cwd)


def hunt(cwd, *options, defects=()):
    with hunting(cwd, *options, defects=defects) as run:
        return run.finish(240)


def state_of(run):
    return json.loads((run.folder / "hunt.json").read_text())


def test_a_death_that_only_a_trace_causes_is_confirmed_and_shrunk(tmp_path):
    run = hunt(tmp_path, "--duration", "2s", defects=["die-on-disconnect"])

    assert (run.status, "Hunt: FOUND" in run.output) == (1, True), run.output
    (cause,) = state_of(run)["candidates"]
    assert (cause["status"], cause["signature"].split(":")[0]) == ("confirmed", "engine_death")
    repro = run.folder / cause["repro"]
    # How small it gets depends on whether each disconnect comes before its answer ends.
    requests = json.loads((repro / "bundle.json").read_text())["flights"]
    assert any(request.get("strike") for request in requests)
    assert (repro / "repro.py").exists()
    assert "repro.py" in (run.folder / "hunt.md").read_text()


def test_a_sound_server_has_nothing_new_and_a_stopped_hunt_resumes(tmp_path):
    # A round is kept if a named workload never did its job, as when users get no turn in it.
    options = "--duration", "1h", "--round", "1s", "--workloads", "scheduler,chat=9"
    with hunting(tmp_path, *options) as run:
        run.wait_for("Round 2")
        run.process.send_signal(signal.SIGTERM)
        assert run.finish().status == 3, run.output
    first = state_of(run)["rounds"][0]
    assert first["requests"] > first["traces"] > 0
    assert not (run.folder / "rounds/001").exists()

    assert "pass --resume" in hunt(tmp_path).output
    assert "Choose another --out" in hunt(tmp_path, "--resume", defects=["no-done"]).output
    assert "UNDECIDED" in (run.folder / "hunt.md").read_text()
    seconds = sum(one["seconds"] for one in state_of(run)["rounds"])
    run = hunt(tmp_path, "--resume", "--duration", f"{seconds + 1.5:.1f}s")
    assert (run.status, "Hunt: NOTHING NEW" in run.output) == (0, True), run.output
    assert state_of(run)["rounds"][0] == first


def test_a_warning_is_not_cleared_by_a_try_that_ran_out_of_budget(tmp_path, monkeypatch):
    out_of_budget = Shrunk(None, False, False, True, ["It ended early."])
    monkeypatch.setattr("chaos.hunt.search.confirm", lambda *_: out_of_budget)
    monkeypatch.setattr("chaos.hunt.search.stop_on_sigterm", lambda: None)
    warning = Candidate("key", "Title.", "a:b", "warning", "Seen.", "untried", bundle_round=1)
    state = HuntState(seed=1, subject="it", rounds=[Round(1, seconds=5)], candidates=[warning])
    options = Options(server_command=["true"])

    Search(HuntPlan(options, settings_from(options), [], 5, 5, 1), state, tmp_path).run()

    assert (warning.status, warning.is_undecided) == ("unconfirmed", True)


def test_a_server_that_never_starts_is_bad_usage(tmp_path):
    run = hunt(tmp_path, defects=["die-on-start"])
    assert (run.status, "out of memory" in run.output) == (2, True), run.output


def test_a_death_on_the_first_request_is_found(tmp_path):
    run = hunt(tmp_path, defects=["die-on-first-request"])
    assert (run.status, "dies on its first request" in run.output) == (1, True), run.output


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/hunt.md").write_text("mine")
    run = hunt(tmp_path, "--resume")
    assert (run.status, (tmp_path / "run/hunt.md").read_text()) == (2, "mine"), run.output
