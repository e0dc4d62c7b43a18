import signal
import subprocess
from contextlib import closing

import anyio
import psutil
import pytest

from chaos.target.child import Child
from chaos.target.guardian import Guardian, RunCommand, SendSignal, StopSession
from chaos.target.processes import birth, is_alive
from chaos.target.server import Server
from chaos.util.errors import UsageError
from tests.harness import wait_until


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "100"], start_new_session=True) as process:
        yield process
        process.kill()


def test_the_guardian_carries_out_the_duties_that_still_stand(tmp_path, sleeper):
    with closing(Guardian()) as guardian:
        guardian.entrust(RunCommand(["touch", str(tmp_path / "standing")]))
        guardian.entrust(RunCommand(["touch", str(tmp_path / "withdrawn")]))()
        guardian.entrust(StopSession(sleeper.pid, birth(sleeper.pid)))
    assert [path.name for path in tmp_path.iterdir()] == ["standing"]
    assert sleeper.wait(20) == -signal.SIGTERM


def test_a_reused_pid_gets_no_signal(sleeper):
    StopSession(sleeper.pid, birth(sleeper.pid) - 1).carry_out()
    SendSignal(sleeper.pid, birth(sleeper.pid) - 1, signal.SIGKILL).carry_out()
    SendSignal(sleeper.pid, birth(sleeper.pid), signal.SIGUSR1).carry_out()
    assert sleeper.wait(20) == -signal.SIGUSR1


@pytest.mark.skipif(not psutil.LINUX, reason="Only Linux derives start times from the boot time.")
def test_a_process_is_known_again_after_the_clock_was_set(sleeper, monkeypatch):
    before, booted = birth(sleeper.pid), psutil.boot_time()
    monkeypatch.setattr("psutil._pslinux.boot_time", lambda: booted + 3)
    assert birth(sleeper.pid) == before


def test_stopping_a_child_ends_what_it_started_even_if_frozen():
    with closing(Guardian()) as guardian:
        child = Child(["sh", "-c", "sleep 100 & wait"], guardian, subprocess.DEVNULL)
        wait_until(lambda: len(child.tree.members()) == 2)
        family = child.tree.members()
        for member in family:
            member.suspend()
        anyio.run(child.stop)
        assert not any(map(is_alive, family))


def test_an_unknown_pid_is_refused():
    with pytest.raises(UsageError, match="no such process"):
        Server(2**30)
