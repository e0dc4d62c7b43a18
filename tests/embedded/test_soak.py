"""Whole runs of the threads workload against a fake engine."""

import os
import sys
from pathlib import Path

import psutil
import pytest

from tests.harness import clean_env, soak, soaking

FAKE = Path(__file__).parent / "fake"
SERVE = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve"]
QUICK = ["--duration", "1s", "--stall-timeout", "6s", "--first-token-timeout", "6s", "--seed", "1"]


def fake_env():
    path = os.pathsep.join(filter(None, [str(FAKE), os.environ.get("PYTHONPATH")]))
    return clean_env(PYTHONPATH=path)


def soak_threads(tmp_path, model, *args, slow_start="6s", **options):
    table = "".join(f"{key} = {value!r}\n" for key, value in options.items())
    (tmp_path / "threads.toml").write_text(
        f"timeouts.slow_start = '{slow_start}'\n[workloads.threads]\n{table}"
    )
    return soak(tmp_path, "threads.toml", *QUICK, *args, "--", *SERVE, model, env=fake_env())


def finding(run, signature):
    assert signature in run.signatures("error"), run.output
    return next(f for f in run.verdict["findings"] if f["signature"] == signature)


def test_a_sound_engine_passes_with_no_locust_and_leaves_nothing_behind(tmp_path):
    args = ["--workloads", "threads", "--duration", "1s", "--seed", "1", "--", *SERVE, "sound"]
    with soaking(tmp_path, *args, env=fake_env()) as run:
        run.wait_for("Load on sound")
        family = psutil.Process(run.process.pid).children(recursive=True)
        run.finish()

    assert run.status == 0, run.output
    assert min(run.totals["ok"], run.totals["abandoned"], run.totals["chunks"]) > 0
    assert run.totals["requests"] == run.totals["ok"] + run.totals["abandoned"]
    assert run.verdict["workloads"] == {"threads": run.totals["ok"]}
    assert run.verdict["server_version"] == "0.0.fake"
    assert "disconnect-rst" in [skip["name"] for skip in run.verdict["skipped"]]
    assert not (run.folder / "locust.log").exists()
    assert not psutil.wait_procs(family, timeout=10)[1]


@pytest.mark.slow
def test_a_death_is_reported_with_its_root_cause(tmp_path):
    run = soak_threads(tmp_path, "dies", cancelled=0)

    assert run.status == 1
    assert "KeyError" in finding(run, "engine_death:request-id-keyerror")["summary"]
    assert run.signatures() == {"engine_death:request-id-keyerror"}
    assert min(run.totals["engine_deaths"], run.totals["failed"]) > 0


@pytest.mark.slow
def test_an_engine_that_ends_with_its_first_loop_dies_only_without_a_shared_one(tmp_path):
    (tmp_path / "control").mkdir()
    run = soak_threads(tmp_path, "bound-to-a-loop")
    control = soak_threads(tmp_path / "control", "bound-to-a-loop", loops="shared")

    (signature,) = run.signatures()
    assert signature.startswith("engine_death:EventLoopEndedError")
    assert control.status == 0, control.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "signature"),
    [
        ("freezes", "hang"),
        ("blocks-a-thread", "hang"),
        ("crashes", "engine_death:unknown-cause"),
        ("raises", "requests:ZeroDivisionError:no-tokens-left:generate"),
        ("mixes-up", "contamination:marker-in-text:generate"),
    ],
)
def test_each_defect_fails_the_run(tmp_path, model, signature):
    run = soak_threads(tmp_path, model, cancelled=0)

    assert run.status == 1
    assert finding(run, signature)["evidence"]
    assert run.totals["failed"] > 0


@pytest.mark.slow
def test_one_forgotten_call_is_a_stall_and_no_hang(tmp_path):
    # The other threads go on calling until the deadline, however slow the machine.
    run = soak_threads(tmp_path, "forgets-a-call", "--duration", "1h", "--fail-fast", cancelled=0)

    assert run.signatures() == {"stall:no-first-token:generate"}
    assert (run.totals["failed"], run.totals["engine_deaths"]) == (1, 0)


@pytest.mark.slow
def test_a_slow_step_soon_after_the_start_is_no_hang(tmp_path):
    run = soak_threads(tmp_path, "compiles", slow_start="5m", cancelled=0)

    assert (run.status, run.totals["failed"]) == (0, 0), run.output


@pytest.mark.slow
def test_an_engine_that_cannot_be_built_is_bad_usage_with_the_cause(tmp_path):
    run = soak_threads(tmp_path, "broken")

    assert run.status == 2
    assert "The weights do not fit" in run.output
