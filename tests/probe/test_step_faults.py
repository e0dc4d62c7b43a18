import subprocess
import sys

import pytest

from chaos.faults import MissedError
from chaos.monitors.gpu import GpuReader
from chaos.probe.terms import MARK
from chaos.util.errors import UsageError
from tests.harness import wait_until
from tests.probe.harness import fault, toy_server

pytestmark = pytest.mark.anyio
HANG_AND_WAIT = """
import socket, sys
line = socket.socket(socket.AF_UNIX)
line.connect(sys.argv[1])
replies = line.makefile()
line.sendall(b'{"order": "delay", "seconds": null}\\n')
while "true" not in replies.readline():
    line.sendall(b'{"order": "landed"}\\n')
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("raise-in-step", {"exception": "ValueError", "message": "odd"}, "ValueError: odd"),
        ("step-illegal-access", {}, "RuntimeError: CUDA error: an illegal memory access"),
        ("step-out-of-memory", {}, "RuntimeError: CUDA out of memory"),
    ],
)
async def test_the_step_raises_what_was_planted(toy, name, options, error):
    async with toy.struck_by(fault(name, **options)) as (planted,):
        wait_until(lambda: (toy.state["error"] or "").startswith(error), timeout=10)
    assert planted.text == MARK
    assert MARK in toy.state["error"]


async def test_an_exception_that_takes_more_than_a_message_misses(toy):
    with pytest.raises(MissedError, match="from a message alone"):
        async with toy.struck_by(fault("raise-in-step", exception="UnicodeDecodeError")):
            pass


@pytest.mark.parametrize(("name", "options"), [("hang-step", {}), ("slow-step", {"delay": "1h"})])
async def test_steps_wait_until_the_fault_is_healed(toy, name, options):
    async with toy.struck_by(fault(name, **options)):
        (steps,) = {toy.state["steps"] for _ in range(10)}
    wait_until(lambda: toy.state["steps"] > steps + 1, timeout=10)


def test_a_hang_ends_when_the_tester_is_killed(toy):
    argv = [sys.executable, "-c", HANG_AND_WAIT, toy.probe.sockets("worker")[0]]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tester:
        assert tester.stdout.readline()
        (steps,) = {toy.state["steps"] for _ in range(10)}
        tester.kill()
    wait_until(lambda: toy.state["steps"] > steps + 1, timeout=10)


def test_only_a_permanent_hang_loses_the_server_and_it_excuses_no_waiting_client():
    assert not fault("hang-step").lethal
    permanent = fault("hang-step", permanent=True)
    assert permanent.lethal
    assert "stall" not in permanent.excuses


@pytest.mark.parametrize("options", [{"exception": "a b"}, {"message": "two\nlines"}])
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        fault("raise-in-step", **options)


async def test_under_ray_step_faults_are_refused_and_gpu_memory_is_still_read(toy):
    assert fault("slow-step").why_unavailable(toy.reach()) is None
    with toy_server(TOY_RAY="1") as ray:
        assert "run under Ray" in fault("slow-step").why_unavailable(ray.reach())
        assert fault("block-loop").why_unavailable(ray.reach()) is None
        pid = int(ray.probe.sockets("worker")[0].stem.split("-")[-2])
        assert await GpuReader("mig", ray.probe).read({pid}) == {pid: (1234, None)}
        assert await GpuReader("mig", ray.probe).read({pid + 1}) == "mig"
