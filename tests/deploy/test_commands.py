"""The commands inside the files, run without a container against the mock."""

import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from chaos.store.folder import is_running
from chaos.target.address import free_port
from chaos.target.probe import SITE, probe_environment
from chaos.target.processes import is_alive
from tests.deploy.files import DEPLOY, SERVICES, compose_command, step
from tests.harness import clean_env, started, wait_until

pytestmark = pytest.mark.slow
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


@pytest.fixture
def shared(tmp_path):
    return shutil.copytree(DEPLOY / "kit", tmp_path / "shared")


def test_the_mock_profile_sees_its_server_through_an_engine_kill(tmp_path, shared):
    port = free_port()
    local = {"8000": port, "0.0.0.0": "127.0.0.1", "//vllm": "//127.0.0.1", "/shared": shared}

    def argv(service):
        words = [*SERVICES[service]["entrypoint"], *compose_command(service)]
        for theirs, ours in local.items():
            words = [word.replace(theirs, str(ours)) for word in words]
        return words

    env = clean_env(PATH=PATH)
    short = ["--duration", "3s", "--out", "run", "--metrics-port", "0"]
    with (
        started([*argv("mock"), "--token-interval", "2ms"], shared, env) as server,
        started([*argv("mock-tester"), *short], tmp_path, env) as tester,
    ):
        assert tester.finish().status == 0, tester.output
        assert tester.totals["engine_deaths"] == 1
        assert server.output.count("Starting it again") == 1
        family = psutil.Process(server.process.pid).children(recursive=True)
        server.process.terminate()
        assert server.process.wait(60) == 0
        wait_until(lambda: not any(map(is_alive, family)))


def test_the_supervisor_bounds_its_log_and_ends_orphans(shared):
    script = "sleep 600 & echo $! >> orphans; echo fresh"
    with (shared / "server.log").open("wb") as log:
        log.truncate(100 * 1024 * 1024)
    with started([sys.executable, "supervise.py", "sh", "-c", script], shared) as server:
        server.wait_for("fresh")
        orphan = (shared / "orphans").read_text().split()[0]
        wait_until(lambda: has_ended(int(orphan)))
        assert (shared / "server.log").read_text().startswith("fresh")


def test_the_supervisor_switches_the_probe_on_as_probe_env_does(shared, monkeypatch):
    monkeypatch.setenv("VLLM_PLUGINS", "mine")
    monkeypatch.setenv("PYTHONPATH", "/mine")
    env = runpy.run_path(str(shared / "supervise.py"))["server_environment"]()
    env["PYTHONPATH"] = env["PYTHONPATH"].replace(str(shared / "probe/site"), str(SITE))
    wanted = probe_environment(shared / "sockets", os.environ)
    assert wanted.items() <= env.items()
    assert (shared / "sockets").stat().st_mode & 0o777 == 0o700


def has_ended(pid):
    try:
        return not is_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return True


def test_the_workflow_starts_a_soak_in_one_job_and_fails_with_it_in_the_next(tmp_path):
    (tmp_path / "venv").symlink_to(sys.prefix)
    # `vllm serve MODEL OPTIONS`, with a defect for its model.
    vllm = tmp_path / "vllm"
    vllm.write_text('#!/bin/sh\nshift\nexec vllm-chaos mock --token-interval 2ms --defect "$@"\n')
    vllm.chmod(0o755)
    summary = tmp_path / "summary.md"
    env = clean_env(
        PATH=f"{tmp_path}{os.pathsep}{PATH}",
        FOLDER=str(tmp_path),
        GITHUB_STEP_SUMMARY=str(summary),
        MODEL="bad-json",
        SERVE_ARGS="--model with-flags",
        SCENARIO="default",
        DURATION="1s",
    )

    def run(name):
        argv = ["bash", "-e", "-c", step(name)]
        return subprocess.run(argv, cwd=tmp_path, env=env, timeout=120).returncode

    try:
        assert run("Start the soak") == 0
        assert is_running(tmp_path / "run")
        assert run("Wait for the verdict") == 1
        assert "FAIL" in summary.read_text()
        assert "with-flags on vLLM" in summary.read_text()
    finally:
        if is_running(tmp_path / "run"):
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
