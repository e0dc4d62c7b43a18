import json
import shutil
import sys
from types import SimpleNamespace

import anyio
import pytest
from msgspec.structs import asdict

from chaos.checks.base import Finding
from chaos.core.options import PER_SERVER, taken_by
from chaos.upgrade import replays
from chaos.upgrade.builds import builds_of
from chaos.upgrade.entry import Soak
from chaos.util.errors import UsageError
from tests.harness import CLI, started
from tests.run.servers import attachable

URLS = ("http://127.0.0.1:1", "http://127.0.0.1:2")
SERVE = ["vllm", "serve", "--port", "{port}"]


def environment(folder, *defects, options=""):
    """Its `vllm` is the mock, which it finds only through a program beside it."""
    (folder / "bin").mkdir(parents=True)
    planted = "".join(f" --defect {defect}" for defect in defects) + f" {options}"
    programs = {
        "python": "",
        "vllm": 'shift; exec practice "$@"',
        "practice": f'exec "{sys.executable}" -m chaos.mock --token-interval 0{planted} "$@"',
    }
    for name, script in programs.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    return str(folder)


def test_every_option_reaches_both_builds():
    values = {str: "x", int: 7, float: 0.5, bool: True}
    rows = [row for row in taken_by("upgrade") if row.name not in ("standin", "emulator")]
    given = {row.name: values[row.kind] for row in rows if not row.is_repeatable}
    given |= {row.name: ["first", "second"] for row in rows if row.is_repeatable}
    for build, url, own in zip(builds_of(*URLS, given), URLS, ("first", "second"), strict=True):
        expected = given | dict.fromkeys(set(PER_SERVER) & set(given), own) | {"url": url}
        assert expected.items() <= asdict(build.options).items()


@pytest.mark.parametrize("simulator", ["standin", "emulator"])
def test_a_simulator_runs_each_environments_vllm(tmp_path, simulator):
    places = [environment(tmp_path / name) for name in "ab"]
    builds = builds_of(*places, {simulator: True})
    assert [(one.options.simulator, one.options.vllm_python) for one in builds] == [
        (simulator, f"{place}/bin/python") for place in places
    ]


@pytest.mark.parametrize(
    ("places", "given", "said"),
    [
        (("ENV", URLS[0]), {}, "two URLs or as two environments"),
        (URLS, {"standin": True}, "run already"),
        (URLS, {"server_log": ["a.log"]}, "Give --server-log twice"),
        (("ENV", "ENV"), {}, "Say how to launch"),
        (("ENV", "ENV"), {"pid": [1, 2]}, "--pid is for servers that are named by URL"),
        (("ENV", "nowhere"), {"standin": True}, "--new nowhere is no URL"),
        # Either would launch the same build twice.
        (("ENV", "ENV"), {"server_command": ["env", "vllm"]}, "env is not one"),
        (("ENV", "ENV"), {"server_command": [sys.executable]}, "is not one"),
    ],
)
def test_bad_usage(tmp_path, places, given, said):
    env = environment(tmp_path)
    with pytest.raises(UsageError, match=said):
        builds_of(*(place.replace("ENV", env) for place in places), given)


@pytest.mark.parametrize(("duration", "is_long"), [("1h", False), ("61m", True)])
def test_a_soak_of_an_hour_is_repeated_though_it_ran_over(tmp_path, duration, is_long):
    build, _ = builds_of(*URLS, {"duration": duration})
    side = SimpleNamespace(verdict=SimpleNamespace(load_seconds=3670))
    soak = Soak(build, build.soak_settings(tmp_path / "old", 1), tmp_path, side)
    assert soak.is_long == is_long
    assert build.lasting(60).soak_settings(tmp_path / "again", 1).scenario.duration == 60


@pytest.mark.slow
def test_a_regression_is_told_from_a_defect_of_both_builds(tmp_path):
    old = environment(tmp_path / "a", "no-done")
    new = environment(tmp_path / "b", "no-done", "wrong-usage")
    options = "--duration 1s --users 1 --seed 1 --workloads chat --faults none"
    argv = [*CLI, "upgrade", "--old", old, "--new", new, "default", *options.split()]
    with started(
        [*argv, "--tolerance", "1000", "--metrics-port", "0", "--out", "run", "--", *SERVE],
        tmp_path,
    ) as run:
        run.finish(400)
    answer = json.loads((run.folder / "upgrade.json").read_text())
    by_check = {one["signature"].partition(":")[0]: one for one in answer["findings"]}
    assert (run.status, answer["result"]) == (1, "regression"), run.output
    assert [one["regression"] for one in (by_check["usage"], by_check["done-marker"])] == [
        True,
        False,
    ]
    assert answer["replays"][by_check["usage"]["signature"]]["other"]["tries"] > 0
    assert "Upgrade: NOT SAFE" in run.output
    assert "usage:wrong-total" in (run.folder / "upgrade.md").read_text()

    def resume(old, new, command=SERVE):
        builds = builds_of(old, new, {"server_command": command, "resume": True})
        return [build.soak_settings(run.folder / build.name, 1) for build in builds]

    assert len(resume(old, new)) == 2
    with pytest.raises(UsageError, match=f"holds a soak of {new}/bin/vllm, and --new now"):
        resume(old, environment(tmp_path / "c"))
    with pytest.raises(UsageError, match="both builds must get the same command"):
        resume(old, new, [*SERVE, "--max-logprobs", "0"])
    verdict = json.loads((run.folder / "old/verdict.json").read_text())
    assert {"chat": 1, "top-logprobs": 20}.items() <= verdict["features"].items()
    shutil.rmtree(run.folder / "new")
    with started([*argv[:-4], "--resume", "--out", "run", "--", *SERVE], tmp_path) as run:
        run.finish(120)
    assert (run.status, "not get the workloads, faults of" in run.output) == (2, True), run.output


@pytest.mark.slow
@pytest.mark.parametrize(("lacking", "status", "said"), [(1, 1, "NOT SAFE"), (0, 2, "None of the")])
def test_a_build_that_lacks_every_workload(tmp_path, lacking, status, said):
    old, new = (
        environment(tmp_path / str(side), options="--without tools" * (side == lacking))
        for side in range(2)
    )
    options = "--duration 1s --users 1 --workloads tools --faults none --metrics-port 0 --out run"
    argv = [*CLI, "upgrade", "--old", old, "--new", new, "default", *options.split(), "--", *SERVE]
    with started(argv, tmp_path) as run:
        run.finish(400)
    assert (run.status, said in run.output) == (status, True), run.output
    assert not (run.folder / "new-again").exists()


def upgrade_by_url(folder, *new_options):
    for name in "ab":
        (folder / name).mkdir()
    with attachable(folder / "a") as old, attachable(folder / "b", *new_options) as new:
        options = "--duration 5s --users 4 --workloads chat --faults none --metrics-port 0"
        argv = [*CLI, "upgrade", "default", "--old", old.url, "--new", new.url, *options.split()]
        with started([*argv, "--out", "run"], folder) as run:
            run.finish(400)
    return run


@pytest.mark.slow
def test_a_new_build_that_dies_and_stays_dead_gets_an_answer(tmp_path):
    run = upgrade_by_url(tmp_path, "--defect", "engine-death:40")
    answer = json.loads((run.folder / "upgrade.json").read_text())
    assert answer["new"]["verdict"] == "fail", run.output
    # Which of the two depends on how many requests the old build had.
    assert run.status in (1, 3), run.output
    assert "It was stopped" not in run.output


@pytest.mark.slow
def test_a_key_that_the_new_build_refuses_shows_before_any_soak(tmp_path):
    run = upgrade_by_url(tmp_path, "--api-key", "other")
    assert (run.status, "refuses the API key" in run.output) == (2, True), run.output
    assert not run.folder.exists()


def test_fixes_get_limited_time_and_what_decides_does_not(tmp_path, monkeypatch):
    findings = [Finding(name, "c", "error", "", 1, 0, 0) for name in ("first", "fix", "deciding")]
    now, tried = [0], []

    async def shows(bundle):
        now[0] += 100
        tried.append(bundle.finding.signature)
        return True

    async def take(bundle):
        return bundle

    def run_trials(bundle, settings, job):
        anyio.run(job, SimpleNamespace(take=take, shows=shows))
        return SimpleNamespace(is_stopped=False, cut_short=None)

    monkeypatch.setattr(replays, "clock", SimpleNamespace(now=lambda: now[0]))
    monkeypatch.setattr(replays, "run_trials", run_trials)
    monkeypatch.setattr(replays, "_bundle_of", lambda finding, _: SimpleNamespace(finding=finding))
    side = SimpleNamespace(name="new", replay_settings=lambda *_: None), None
    evidence = replays.gather_evidence(
        findings, tmp_path, side, side, replays.Budget(60, {"deciding"})
    )
    assert tried == ["first", "deciding"]
    assert "no time" in evidence["fix"].other.obstacle
