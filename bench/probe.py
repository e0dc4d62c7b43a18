"""The probe's CPU cost: `python bench/probe.py`, with `--server` to set it beside real vLLM's.

Everything is CPU time, so other work on the machine matters little.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil

from chaos.probe.middleware import ProbeMiddleware
from chaos.probe.step import Step
from chaos.target.address import free_port
from chaos.target.probe import probe_environment

CLI = [sys.executable, "-m", "chaos"]
CHUNKS, REQUESTS, ROUNDS, IDLE_SECONDS = 60, 2000, 15, 5
SERVER_ROUNDS, ROUND = 3, "10s"


async def app(scope, receive, send):
    for _ in range(CHUNKS):
        await send({"type": "http.response.body", "body": b"x", "more_body": True})


async def discard(_):
    pass


async def seconds_per_request(serve):
    scope, began = {"type": "http", "headers": []}, time.process_time()
    for _ in range(REQUESTS):
        await serve(scope, None, discard)
    return (time.process_time() - began) / REQUESTS


async def measure_alone(directory):
    probed = ProbeMiddleware(app, directory)
    rounds = [[await seconds_per_request(each) for each in (app, probed)] for _ in range(ROUNDS)]
    bare, with_probe = map(min, zip(*rounds, strict=True))
    print(f"Middleware: {(with_probe - bare) * 1e6:.2f} us per request of {CHUNKS} chunks")

    step, output, began = Step(), SimpleNamespace(), time.process_time()
    for _ in range(1_000_000):
        step.begin(output)
    print(f"Step hook: {time.process_time() - began:.2f} us per step")

    began = time.process_time()
    for _ in range(IDLE_SECONDS):
        await asyncio.sleep(1)
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(str(next(Path(directory).glob("api-*"))))
            line.sendall(b'{"order": "status"}\n')
            line.recv(65536)
    spent = (time.process_time() - began) / IDLE_SECONDS
    print(f"Lag timer and one status a second, with this client: {spent * 1e3:.2f} ms per second")


def cpu_seconds(server):
    family = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in family)


def await_health(server, url):
    deadline = time.monotonic() + 400
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return httpx.get(f"{url}/health", trust_env=False)
        except httpx.TransportError:
            time.sleep(1)
    sys.exit("The stand-in did not start.")


def soak_once(server, url, flags):
    """The server's CPU seconds per chunk, and the chunks per second."""
    with tempfile.TemporaryDirectory() as out:
        options = ["--url", url, "--duration", ROUND, "--faults", "none", "--seed", "1", *flags]
        before = cpu_seconds(server)
        argv = [*CLI, "soak", *options, "--out", f"{out}/run", "--metrics-port", "0"]
        subprocess.run(argv, stdout=subprocess.DEVNULL, check=False)
        verdict = json.loads(Path(out, "run/verdict.json").read_text())
        chunks = verdict["totals"]["chunks"]
        return (cpu_seconds(server) - before) / chunks, chunks / verdict["load_seconds"]


def measure_server(name, variables, flags):
    port = str(free_port())
    url, argv = f"http://127.0.0.1:{port}", [*CLI, "standin", "--port", port]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env={**os.environ, **variables}, **quiet) as server:
        try:
            await_health(server, url)
            for _ in range(SERVER_ROUNDS):
                cost, rate = soak_once(server, url, flags)
                print(f"vLLM {name} the probe: {cost * 1e6:.0f} us per chunk, {rate:.0f} chunks/s")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure_alone(folder))
    if "--server" in sys.argv:
        with tempfile.TemporaryDirectory() as folder:
            measure_server("without", {}, [])
            variables = probe_environment(Path(folder), os.environ)
            measure_server("with", variables, ["--probe-dir", folder])
