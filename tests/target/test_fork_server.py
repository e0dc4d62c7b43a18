"""A forked server must look like one that was started afresh. The server here is a few lines."""

import json
import os
import signal
import sys
from contextlib import asynccontextmanager

import anyio
import psutil
import pytest

from chaos.target.fork_server import ForkedServer
from chaos.target.guardian import Guardian
from chaos.target.processes import is_alive

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform != "linux", reason="vLLM's wheel is for Linux"),
]

HEAVY = "import os\nimported_by = os.getpid()\nstate = []\n"
SERVER = """
import atexit, json, multiprocessing, os, signal, socket, sys, time
import psutil
import heavy

def run(depth, pipe=None):
    me = psutil.Process()
    facts = dict(
        pid=me.pid, parent=me.ppid(), session=os.getsid(0), imported_by=heavy.imported_by,
        state=list(heavy.state), ports=len(me.net_connections("tcp")), argv=sys.argv[1:],
        variable=os.environ.get("SET_BY"), handles_term=bool(signal.getsignal(signal.SIGTERM)),
        message=pipe and pipe.recv(),
    )
    heavy.state.append(depth)
    os.environ["SET_BY"] = str(depth)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    listener = socket.create_server(("127.0.0.1", 0))
    os.write(1, json.dumps(facts).encode() + b"\\n")
    if depth == 2:
        time.sleep(300)
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=run, args=(depth + 1, theirs))
    child.start()
    ours.send("hello")
    child.join()
    print(json.dumps({"child_status": child.exitcode}))

if __name__ == "__main__":
    atexit.register(print, json.dumps({"exited": "in order"}))
    run(0)
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def until(condition):
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.02)


async def lines(server, count):
    output = bytearray()
    await until(lambda: output.extend(server.read_output()) or output.count(b"\n") >= count)
    return [json.loads(line) for line in output.splitlines()]


@asynccontextmanager
async def serving(folder, heavy=HEAVY, timeout=60, program=SERVER):
    (folder / "heavy.py").write_text(heavy)
    (folder / "server.py").write_text(program)
    command, env = [sys.executable, "-m", "server", "--flag"], {"PYTHONPATH": str(folder)}
    server = ForkedServer(command, env, guardian := Guardian(), ["absent", "heavy"], timeout)
    try:
        await server.start()
        yield server
    finally:
        await server.close()
        guardian.close()


async def test_each_process_is_its_starters_child_and_inherits_only_the_imports(tmp_path):
    async with serving(tmp_path) as server:
        importers = set()
        for _ in range(2):
            family = api, engine, worker = await lines(server, 3)
            assert api["pid"] == server.tree.root.pid
            assert [one["parent"] for one in family] == [os.getpid(), api["pid"], engine["pid"]]
            assert [one["variable"] for one in family] == [None, "0", "1"]
            assert worker["message"] == "hello"
            for one in family:
                assert (one["session"], one["argv"]) == (api["pid"], ["--flag"])
                assert (one["state"], one["ports"], one["handles_term"]) == ([], 0, False)
                importers.add(one["imported_by"])
            server.note_up()
            # The fourth is the resource tracker of multiprocessing.
            await until(lambda: len(server.tree.members()) == 4)
            os.kill(worker["pid"], signal.SIGKILL)
            await until(lambda: server.has_exited)
            said = await lines(server, 3)
            assert said == [{"child_status": -9}, {"child_status": 0}, {"exited": "in order"}]
            assert server.exit_status == 0
            await server.stop()
            await server.start()
        [fork_server] = map(psutil.Process, importers)
        await lines(server, 3)
        members = server.tree.members()
        assert fork_server not in members
    assert not any(map(is_alive, [fork_server, *members]))


async def test_a_killed_server_gives_its_status_and_leaves_its_orphans_to_us(tmp_path):
    async with serving(tmp_path) as server:
        _, engine, _ = await lines(server, 3)
        orphan = psutil.Process(engine["pid"])
        server.tree.members()
        server.tree.root.kill()
        await until(lambda: server.exit_status is not None)
        assert server.exit_status == -signal.SIGKILL
        assert orphan in server.tree.members()
        assert orphan.ppid() != os.getpid()
        await server.stop()
        assert not is_alive(orphan)


async def test_without_the_fork_server_it_starts_afresh(tmp_path):
    async with serving(tmp_path) as server:
        api, _, worker = await lines(server, 3)
        fork_server = psutil.Process(api["imported_by"])
        fork_server.kill()
        os.kill(worker["pid"], signal.SIGKILL)
        await until(lambda: server.exit_status == 0)
        await lines(server, 3)
        await server.stop()
        await server.start()
        assert all(one["imported_by"] == one["pid"] for one in await lines(server, 3))


@pytest.mark.parametrize(("trouble", "timeout"), [("os._exit(1)", 60), ("time.sleep(300)", 0.1)])
async def test_imports_that_fail_ahead_of_time_are_left_to_the_server(tmp_path, trouble, timeout):
    heavy = f"{HEAVY}import sys, time\nif 'forkserver' in sys.orig_argv[1]: {trouble}"
    async with serving(tmp_path, heavy, timeout) as server:
        assert all(one["imported_by"] == one["pid"] for one in await lines(server, 3))


async def test_a_spawned_process_can_set_its_title(tmp_path):
    pytest.importorskip("setproctitle")
    naming = "    if depth == 1: __import__('setproctitle').setproctitle('VLLM::EngineCore')\n"
    async with serving(tmp_path, program=SERVER.replace("    me =", f"{naming}    me =")) as server:
        _, engine, _ = await lines(server, 3)
        assert engine["pid"] in [process.pid for process in server.tree.with_role("engine")]
