"""Runs over Locust's master and workers."""

import os
import signal
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from chaos.core.options import TOKEN_VARIABLE
from chaos.events import OUTCOMES
from chaos.target.address import free_port
from chaos.util.clock import TICK
from tests.harness import CLI, ROOT, clean_env, mock_command, soaking, started, wait_until
from tests.load.locust_command import locust
from tests.run.servers import attachable, deaths, family_of, survivors

pytestmark = pytest.mark.slow
ENDLESS = ("--users", "6", "--seed", "1", "--duration", "1h", "--workloads", "chat")
# Writes down each session's process, a draw and the time.
WITNESS = """
import os, time
from chaos.workloads import WORKLOADS

class Witness(WORKLOADS["chat"]):
    name = "witness"

    def session(self, rng):
        with open(os.environ["WITNESS"], "a") as file:
            print(os.getpid(), rng.random(), time.monotonic(), file=file)
        return super().session(rng)
"""


def local_workers(run):
    return [one for one in survivors(family_of(run)) if "chaos.load.remote" in one.cmdline()]


def generated(mock):
    text = httpx.get(f"{mock.url}/metrics", trust_env=False).text
    return next(float(line.split()[-1]) for line in text.splitlines() if _counts_tokens(line))


def _counts_tokens(line):
    return line.startswith("vllm:generation_tokens_total")


def await_traffic(mock):
    wanted = generated(mock) + 300
    wait_until(lambda: generated(mock) > wanted, what="traffic")


def await_report_of_open_requests(process, seen):
    """The users may not be dealt to it yet, and it reports only now and then."""
    since = time.monotonic()

    def has_been_busy():
        rows = (line.split() for line in seen.read_text().splitlines())
        times = [float(at) for pid, _, at in rows if int(pid) == process.pid and float(at) > since]
        return times and times[-1] - times[0] > 4 * TICK

    wait_until(has_been_busy, what="its sessions")


@contextmanager
def worker(folder, address, *prefix, **env):
    folder.mkdir()
    with started([*prefix, *CLI, "worker", address], folder, clean_env(**env)) as run:
        yield run


def assert_outcomes_add_up(run):
    assert run.totals["requests"] == sum(run.totals[outcome] for outcome in OUTCOMES) > 0


def test_load_resumes_after_all_workers_pause_and_after_one_dies(tmp_path):
    (tmp_path / "witness.py").write_text(WITNESS)
    options = [*ENDLESS, "--workers", "2", "--plugin", "witness.py", "--workloads", "witness"]
    env = clean_env(WITNESS=str(seen := tmp_path / "seen"))
    with (
        attachable(tmp_path) as mock,
        soaking(tmp_path, *options, *mock.options("log"), env=env) as run,
    ):
        run.wait_for("Load on")
        await_traffic(mock)
        first, second = local_workers(run)
        for process in (first, second):
            process.suspend()
        wait_until(lambda: run.output.count("is missing") == 2, what="both missing")
        for process in (first, second):
            process.resume()
        wait_until(lambda: run.output.count("is back") == 2, what="both back")
        await_report_of_open_requests(first, seen)
        first.kill()
        run.wait_for("Worker 2 on")
        wait_until(lambda: len(set(seen.read_text().split()[::3])) == 3, what="its successor")
        wait_until(lambda: run.output.count("is missing") == 3, what="the dead one missing")
        family = family_of(run)
        run.process.terminate()
        run.finish()
    assert (run.status, run.signatures("error")) == (3, set()), run.output
    assert_outcomes_add_up(run)
    lost = run.verdict["continuity"]
    assert (lost["workers_joined"], lost["workers_gone_missing"]) == (3, 3)
    assert lost["load_seconds_lost"] > 0
    assert 0 < lost["requests_lost"] <= run.totals["excused"]
    draws = seen.read_text().split()[1::3]
    assert len(set(draws)) == len(draws)
    assert survivors(family) == []


@contextmanager
def other_host():
    """Our address there, and the words that run a command there. Loopback if none can be made."""
    name, net = f"vc{uuid.uuid4().hex[:8]}", f"198.18.{os.getpid() % 256}"
    steps = [
        f"link add {name}a type veth peer name {name}b netns {name}",
        f"addr add {net}.1/30 dev {name}a",
        f"link set {name}a up",
        f"-n {name} addr add {net}.2/30 dev {name}b",
        f"-n {name} link set {name}b up",
    ]
    with ExitStack() as undo:
        if _works(f"ip netns add {name}"):
            undo.callback(_works, f"ip netns delete {name}")
            if all(_works(f"ip {step}") for step in steps):
                yield f"{net}.1", ["ip", "netns", "exec", name]
                return
        yield "127.0.0.1", []


def _works(command):
    try:
        return not subprocess.run(command.split(), capture_output=True, check=False).returncode
    except OSError:
        return False


def test_a_remote_worker_with_another_clock_shares_in_an_engine_kill(tmp_path):
    skew = "unshare --time --monotonic 86400"
    skew = skew.split() if _works(f"{skew} true") else []
    plugin = ROOT / "examples/plugin.py"
    with other_host() as (host, there):
        address = f"{host}:{free_port()}"
        options = [*ENDLESS, "--duration", "3s", "--faults", "kill-engine,drop-all"]
        options += ["--remote-workers", "1", "--master-address", address, "--plugin", plugin]
        with (
            soaking(tmp_path, *options, "--", *mock_command("--host", host)) as run,
            worker(tmp_path / "stranger", address, *there, **{TOKEN_VARIABLE: "x"}) as stranger,
        ):
            assert stranger.finish().status == 2
            with worker(tmp_path / "worker", address, *there, *skew) as remote:
                run.finish()
                remote.finish()
    assert TOKEN_VARIABLE in stranger.output
    assert (run.status, remote.status, deaths(run)) == (0, 0, (1, 0)), run.output
    assert run.totals["excused"] > 0 == run.totals["failed"]
    assert run.verdict["faults"]["drop-all"] == 1


def test_a_worker_stops_sending_when_the_master_is_killed(tmp_path):
    port = free_port()
    master = ["--master", "--master-bind-port", port, "--headless", "-u", "4", "--faults", "none"]
    with (
        attachable(tmp_path) as mock,
        locust(tmp_path, *master, "-H", mock.url) as run,
        worker(tmp_path / "worker", f"127.0.0.1:{port}") as remote,
    ):
        run.wait_for("Load on")
        await_traffic(mock)
        family = family_of(run)
        run.process.send_signal(signal.SIGKILL)
        wait_until(lambda: not survivors(family), what="the controller's end")
        counts = []

        def is_quiet():
            counts.append(generated(mock))
            return len(counts) > 20 and counts[-1] == counts[-20]

        wait_until(is_quiet, what="silence")
        assert remote.process.poll() is None
    assert run.verdict["verdict"] == "inconclusive"


def test_locusts_own_processes_give_one_verdict(tmp_path):
    options = ["--processes", "2", "--headless", "--only-summary", "-u", "4", "-t", "2s"]
    with (
        attachable(tmp_path, "--defect", "no-done:7") as mock,
        locust(tmp_path, *options, "-H", mock.url) as run,
    ):
        run.finish()
    assert run.status == 1, run.output
    assert {finding["check"] for finding in run.verdict["findings"]} == {"done-marker"}
    assert run.verdict["continuity"]["workers_joined"] == 2
    assert_outcomes_add_up(run)


def test_findings_name_their_replica(tmp_path):
    for name in ("sound", "faulty"):
        (tmp_path / name).mkdir()
    with (
        attachable(tmp_path / "sound") as sound,
        attachable(tmp_path / "faulty", "--defect", "engine-death:9") as faulty,
    ):
        options = [*ENDLESS, "--duration", "3s", "--workers", "2"]
        with soaking(tmp_path, *options, *sound.options("log"), *faulty.options("log")) as run:
            run.finish()
    (finding,) = run.verdict["findings"]
    assert (run.status, finding["replica"], deaths(run)) == (1, faulty.url, (0, 1)), run.output
    replicas = run.verdict["replicas"]
    assert [(one["url"], one["verdict"]) for one in replicas] == [
        (sound.url, "pass"),
        (faulty.url, "fail"),
    ]
    assert replicas[0]["totals"]["ok"] > replicas[1]["totals"]["ok"]
    assert sum(one["totals"]["requests"] for one in replicas) == run.totals["requests"]


def test_an_autostart_that_never_began_is_no_pass(tmp_path):
    options = ["--master", "--master-bind-port", free_port(), "--web-port", "0", "--autostart"]
    with locust(tmp_path, *options, "--loglevel", "DEBUG") as run:
        run.wait_for("Waiting for workers")
        run.process.terminate()
        assert run.finish().status == 3, run.output
