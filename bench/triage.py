"""Measures `vllm-chaos triage` on large logs: CPU time and peak memory.

python bench/triage.py [MEGABYTES] [SHAPE...]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

SITE = "/opt/venv/lib/python3.12/site-packages"
COMMAND = "import typer; from chaos.cli.triage import triage; typer.run(triage)"
ENGINE = "(EngineCore pid=2) ERROR 11-02 10:00:00 [core.py:720] "
DEATH = (
    f"\n{ENGINE}EngineCore encountered a fatal error.\n"
    f"{ENGINE}Traceback (most recent call last):\n"
    f'{ENGINE}  File "{SITE}/vllm/v1/engine/core.py", line 711, in run_engine_core\n'
    f"{ENGINE}RuntimeError: CUDA error: an illegal memory access was encountered\n"
)


def access(rng: random.Random) -> str:
    port = rng.randrange(30_000, 60_000)
    return f'(APIServer pid=1) INFO:     10.0.0.7:{port} - "POST /v1/completions HTTP/1.1" 200 OK\n'


def frame(depth: int) -> list[str]:
    where = f'  File "{SITE}/vllm/entrypoints/layer_{depth}.py", line {depth * 7}, in __call__'
    return [where, "    await self.app(scope, receive, send)", "          ^^^^^^^^^^^^^^^^^^^^"]


def failure(rng: random.Random) -> str:
    lines = ["Error in completion stream generator.", "Traceback (most recent call last):"]
    lines += [line for depth in range(20) for line in frame(depth)]
    lines.append(f"ValueError: request cmpl-{rng.getrandbits(64):x} is too long")
    time = f"10:{rng.randrange(60):02}:{rng.randrange(60):02}"
    return "".join(f"(APIServer pid=1) ERROR 11-02 {time} [serving.py:9] {x}\n" for x in lines)


def traffic(rng: random.Random, requests_per_failure: int) -> str:
    return "".join(access(rng) for _ in range(requests_per_failure)) + failure(rng)


def docker(text: str) -> str:
    fields = {"stream": "stdout", "time": "2026-11-02T11:39:24.852687573Z"}
    return "".join(json.dumps({"log": line} | fields) + "\n" for line in text.splitlines(True))


SHAPES: dict[str, Callable[[random.Random], str]] = {
    "one-failure-in-1000": lambda rng: traffic(rng, 1000),
    "docker-json": lambda rng: docker(traffic(rng, 1000)),
    "one-failure-in-100": lambda rng: traffic(rng, 100),
    "only-failures": failure,
    "endless-traceback": lambda _: "".join(f"{line}\n" for line in frame(1)),
    "one-line": lambda _: "x" * 1000,
}


def write_log(path: Path, shape: str, size: int) -> None:
    rng = random.Random(0)
    piece = bytearray()
    while len(piece) < 10**7:
        piece += SHAPES[shape](rng).encode()
    with path.open("wb") as log:
        while log.tell() < size:
            log.write(piece)
        log.write(DEATH.encode())


def measure(path: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes of the command, which must find the death at the end."""
    command = [sys.executable, "-c", COMMAND, "--json", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        report = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    assert report["engine_deaths"] == 1, report
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def main() -> None:
    megabytes = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for shape in sys.argv[2:] or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "server.log")
            write_log(path, shape, megabytes * 10**6)
            seconds, peak = measure(path)
        print(f"{shape:20} {megabytes} MB  {seconds:5.1f} s of CPU  {peak:4.0f} MB at most")


if __name__ == "__main__":
    main()
