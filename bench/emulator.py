"""`make bench-emulator`: the emulator's speed with its own kernel executor and with Triton's
interpreter. docs/kernels.md gives the method. Other arguments go to `vllm-chaos emulator`."""

import argparse
import json
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx
import psutil

from bench.speed.rig import BenchError, running
from chaos.target.address import free_port

STREAMS, PROMPT_TOKENS = 32, 32
TARGET_TOKENS_PER_SECOND, TARGET_RATIO = 400, 15
PATIENCE = 900


@dataclass
class Round:
    answers: list[list[int]]
    seconds: float
    cpu_seconds: float  # of all the server's processes
    machine_busy: float

    @property
    def tokens(self):
        return sum(map(len, self.answers))


@contextmanager
def emulator(executor, options):
    port = free_port()
    command = ["env", "-u", "HF_HUB_OFFLINE", f"VLLM_CHAOS_KERNELS={executor}", sys.executable]
    command += ["-m", "chaos", "emulator", *options, "--port", port]
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False)
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, client:
        log = Path(folder) / "server.log"
        with running(command, log) as process:
            try:
                wait_until_ready(process, client)
                yield process, client
            except (BenchError, httpx.HTTPError) as error:
                raise BenchError(f"{error}\n{log.read_text()[-8000:]}") from error


def wait_until_ready(process, client):
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get("/health").is_success:
                return
        time.sleep(0.5)
    raise BenchError("The emulator did not start.")


def stream(client, seed, tokens):
    prompt = random.Random(seed).choices(range(20, 4000), k=PROMPT_TOKENS)
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 1, "seed": seed}
    body |= {"stream": True, "ignore_eos": True, "return_token_ids": True}
    answer = []
    with client.stream("POST", "/v1/completions", json=body) as response:
        for line in response.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                for choice in json.loads(line.removeprefix("data: ")).get("choices", []):
                    answer += choice["token_ids"]
    if len(answer) != tokens:
        raise BenchError(f"A stream had {len(answer)} of its {tokens} tokens.")
    return answer


def cpu_seconds(process):
    return sum(sum(one.cpu_times()[:2]) for one in [process, *process.children(recursive=True)])


def one_round(process, client, number, tokens):
    """Each round has its own prompts, so that none is served from the prefix cache."""
    seeds = range(number * STREAMS, (number + 1) * STREAMS)
    psutil.cpu_percent()
    used, began = cpu_seconds(process), time.monotonic()
    with ThreadPoolExecutor(STREAMS) as pool:
        answers = list(pool.map(lambda seed: stream(client, seed, tokens), seeds))
    seconds = time.monotonic() - began
    return Round(answers, seconds, cpu_seconds(process) - used, psutil.cpu_percent())


def measure(executor, count, tokens, options):
    with emulator(executor, options) as (process, client):
        one_round(process, client, 0, 2)  # compiles the kernels
        rounds = [one_round(process, client, number + 1, tokens) for number in range(count)]
    speeds = [one.tokens / one.seconds for one in rounds]
    cost = median(1000 * one.cpu_seconds / one.tokens for one in rounds)
    print(
        f"{executor}: {median(speeds):.1f} tokens/s ({min(speeds):.1f} to {max(speeds):.1f}, "
        f"{count} rounds), {cost:.2f} ms of CPU a token, "
        f"machine {median(one.machine_busy for one in rounds):.0f}% busy",
        flush=True,
    )
    return median(speeds), rounds[0].answers


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=5, help="The interpreter runs one.")
    parser.add_argument("--tokens", type=int, default=32, help="For each stream.")
    parser.add_argument("--no-interpreter", action="store_true")
    arguments, options = parser.parse_known_args()
    speed, answers = measure("native", arguments.rounds, arguments.tokens, options)
    met = speed >= TARGET_TOKENS_PER_SECOND
    if not arguments.no_interpreter:
        slow, expected = measure("interpreter", 1, arguments.tokens, options)
        same = sum(a == b for a, b in zip(answers, expected, strict=True))
        print(f"ratio: {speed / slow:.1f}; {same} of {STREAMS} streams had the same tokens")
        # Rounding may tip a near tie, after which that stream goes its own way.
        met = met and speed / slow >= TARGET_RATIO and same >= STREAMS - 1
    targets = f"{TARGET_TOKENS_PER_SECOND} tokens/s, {TARGET_RATIO} times the interpreter"
    print(f"targets ({targets}): {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(str(error))
