"""Runs a soak until it has found all of its defects."""

import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import anyio
import httpx

from bench import integrity
from bench.bugs import environments
from bench.bugs.score import Score
from bench.speed.rig import ROOT, BenchError
from chaos.target.address import free_port
from chaos.target.fork_server import ForkedServer
from chaos.target.guardian import Guardian
from chaos.target.simulator import modules_to_preload
from chaos.util.errors import UsageError

_START_LIMIT, _POLL = 600, 0.5


async def run(soak, seed, folder, target, env):
    """Starts afresh: the seconds of a run that was resumed would not be a first try's."""
    shutil.rmtree(folder, ignore_errors=True)
    command = [sys.executable, "-m", "chaos", "soak", *soak.words.split(), "--seed", seed]
    command += ["--out", folder, "--metrics-port", 0, *target]
    score, output = Score(soak, folder), folder.with_name(f"{folder.name}.txt")
    with output.open("wb") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        process = await anyio.open_process(list(map(str, command)), cwd=ROOT, env=env, **streams)
    async with process:
        try:
            while process.returncode is None and not score.has_all:
                await anyio.sleep(_POLL)
                with suppress(UsageError):  # The journal is being made.
                    score.catch_up()
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
    if not score.catch_up().is_done:
        raise BenchError(f"{soak.name} broke off:\n{output.read_text(errors='replace')[-2000:]}")
    return score


async def run_launched(soak, seed, folder, python, env):
    target, env = environments.target(soak.server, python, env | dict(soak.server.variables))
    return await run(soak, seed, folder, target, env)


class SharedStart:
    """Each run gets a fresh server, forked from one process that has imported vLLM."""

    def __init__(self, soak, python, out, guardian):
        self._switch, self._log = out / "planted-fault", None
        self._is_random = soak.server.simulator == "emulator"
        env = os.environ | dict(soak.server.variables)
        if soak.planted:
            paths = filter(None, [str(integrity.PLUGIN), env.get("PYTHONPATH")])
            env |= {"PYTHONPATH": os.pathsep.join(paths), "PLANTED_FAULT": str(self._switch)}
        command, env = environments.server(soak.server, python, env)
        self._url = f"http://127.0.0.1:{(port := free_port())}"
        command = [str(word).replace("{port}", str(port)) for word in command]
        modules = modules_to_preload(soak.server.simulator)
        self.server = ForkedServer(command, env, guardian, modules, _START_LIMIT)

    def take_output(self, output):
        with self._log.open("ab") as log:
            log.write(output)

    async def run(self, soak, seed, folder):
        self._log = folder.with_name(f"{folder.name}.log")
        self._log.write_bytes(b"")
        if soak.planted:
            self._switch.write_text(f"{soak.planted} {integrity.SHARE}")
        try:
            await self.server.start()
            await self._until_healthy()
            self.server.note_up()
            target = ["--url", self._url, "--server-log", self._log]
            target += ["--pid", self.server.tree.root.pid, *["--random-weights"] * self._is_random]
            return await run(soak, seed, folder, target, os.environ)
        finally:
            await self.server.stop()

    async def _until_healthy(self):
        async with httpx.AsyncClient(base_url=self._url, trust_env=False) as client:
            with anyio.move_on_after(_START_LIMIT):
                while not self.server.has_exited:
                    with suppress(httpx.TransportError):
                        if (await client.get("/health")).is_success:
                            return
                    await anyio.sleep(_POLL)
        raise BenchError(f"The server did not start. Its log is {self._log}.")


@asynccontextmanager
async def shared_start(soak, python, out):
    start = SharedStart(soak, python, out, guardian := Guardian())
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(start.server.pump_output, start.take_output)
            yield start
            tasks.cancel_scope.cancel()
    finally:
        await start.server.close()
        guardian.close()
