"""python -m bench.integrity FOLDER [SERVER ...] [--faults NAME ...] [--minutes N]

Soaks emulators by URL with the workload `integrity`: once for each planted fault, until its first
finding, and then healthy. It prints the tables of docs/integrity.md for every run in FOLDER, so the
runs can be made in parts. With no SERVER it only prints them.
"""

import argparse
import json
import secrets
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from bench.emulator import wait_until_ready
from bench.speed.rig import ROOT, BenchError, running
from chaos.target.address import free_port

CHAOS = [sys.executable, "-m", "chaos"]
PLUGIN = ROOT / "tests/real/emulator/site"
FAULTS = ("foreign-block", "zeroed-block", "stale-prefix", "foreign-mask", "wrong-acceptance")
SHARE, LIMIT = 0.2, 300
# Room for a long decode. The small cache holds little more than one such sequence.
CONTEXT, SMALL_CACHE = ["--max-model-len", 4480], ["--num-gpu-blocks-override", 290]


def speculation(method):
    return ["--speculative-config", json.dumps({"method": method, "num_speculative_tokens": 2})]


# The options of the emulator, and of the soak.
SERVERS = {
    "float32": ([*CONTEXT, *SMALL_CACHE], ["--users", 16]),
    "bfloat16-draft": (
        ["--max-model-len", 1024, "--dtype", "bfloat16", *speculation("draft_model")],
        [],
    ),
    "float16-lora": (
        [*CONTEXT, *SMALL_CACHE, "--enable-lora", "--lora-modules", "a=random"],
        ["--model", "a"],
    ),
    "smollm2": (
        ["HuggingFaceTB/SmolLM2-135M-Instruct", "--max-model-len", 320, *speculation("ngram")],
        ["--users", 4],
    ),
}


@contextmanager
def emulator(server, folder, switch):
    url = f"http://127.0.0.1:{(port := free_port())}"
    planted = [f"PYTHONPATH={ROOT}:{PLUGIN}", f"PLANTED_FAULT={switch}"] if switch else []
    command = ["env", "-u", "HF_HUB_OFFLINE", *planted, *CHAOS, "emulator", *SERVERS[server][0]]
    with running([*command, "--port", port], folder / f"{server}-{port}.log") as process:
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            wait_until_ready(process, client)
        yield url


def soak(url, server, fault, seconds, folder, deadline):
    """A new seed keeps a run from the prefixes that an earlier fault has spoilt."""
    seed = secrets.randbelow(10**6)
    out = folder / f"{server}_{fault}_{seed}"
    command = [*CHAOS, "soak", "--url", url, "--workloads", "integrity", "--allow-disruption"]
    command += ["--users", 12, *SERVERS[server][1], "--stall-timeout", "2m", "--seed", seed]
    command += ["--duration", f"{seconds}s", "--metrics-port", 0, "--out", out]
    command += ["--fail-fast"] * (fault != "healthy")
    with running(command, out.with_suffix(".txt")) as process, suppress(psutil.TimeoutExpired):
        process.wait(deadline and max(0, deadline - time.monotonic()))


def measure(server, faults, minutes, folder, deadline):
    switch = folder / f"{server}.fault"
    switch.write_text("none")
    with emulator(server, folder, faults and switch) as url:
        for fault in [*faults, *["healthy"] * bool(minutes)]:
            if deadline and time.monotonic() > deadline:
                return
            switch.with_suffix(".new").write_text(f"{fault} {SHARE}")
            switch.with_suffix(".new").replace(switch)
            seconds = round(60 * minutes) if fault == "healthy" else LIMIT
            soak(url, server, fault, seconds, folder, deadline)


def errors_of(verdict):
    return [found["signature"] for found in verdict["findings"] if found["severity"] == "error"]


def is_wrong_answer(signature):
    return signature.startswith(("integrity:", "sampling:"))


def print_tables(folder):
    """Returns whether every fault was found, and no healthy run had an error."""
    runs, is_met = defaultdict(list), True
    for file in sorted(folder.glob("*/verdict.json")):
        server, fault, _ = file.parent.name.split("_")
        if (verdict := json.loads(file.read_text()))["load_seconds"]:
            runs[fault == "healthy", fault, server].append(verdict)
    print("| Planted fault | Found | Seconds of load | Requests | By |\n|---|---|---|---|---|")
    for (is_healthy, fault, _), own in runs.items():
        if not is_healthy:
            found = [list(filter(is_wrong_answer, errors_of(one))) for one in own]
            is_met &= all(found)
            seconds = ", ".join(f"{one['load_seconds']:.0f}" for one in own)
            requests = ", ".join(str(one["totals"]["requests"]) for one in own)
            by = ", ".join(sorted({f"`{name}`" for names in found for name in names}))
            hits = f"{sum(map(bool, found))} of {len(own)}"
            print(f"| {fault} | {hits} | {seconds} | {requests} | {by} |")
    print("\n| Server | Minutes | Answers scored | Recall | Preemptions | Noise | Errors |")
    print("|---" * 7 + "|")
    for (is_healthy, _, server), own in runs.items():
        if is_healthy:
            errors = [name for one in own for name in errors_of(one)]
            is_met &= not errors
            cells = [
                f"{sum(one['load_seconds'] for one in own) / 60:.1f}",
                sum(one["workloads"]["integrity"] for one in own),
                sum(sum(one["recall"]["judged"].values()) for one in own),
                sum(one["kv_cache"]["preemptions"] for one in own),
                f"{max(one['calibration']['noise'] for one in own):.2g}",
                ", ".join(errors) or 0,
            ]
            print(f"| {server} | {' | '.join(map(str, cells))} |")
    return is_met


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.integrity", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("servers", nargs="*", metavar="SERVER", help=", ".join(SERVERS))
    parser.add_argument("--faults", nargs="+", default=[], choices=FAULTS)
    parser.add_argument("--minutes", type=float, default=7.5, help="healthy, for each server")
    parser.add_argument("--stop-after", type=float, metavar="SECONDS", help="in all")
    given = parser.parse_args()
    if unknown := set(given.servers) - set(SERVERS):
        parser.error(f"There is no server {min(unknown)}. Choose from {', '.join(SERVERS)}.")
    (folder := given.folder.resolve()).mkdir(parents=True, exist_ok=True)
    deadline = given.stop_after and time.monotonic() + given.stop_after
    for server in given.servers:
        measure(server, given.faults, given.minutes, folder, deadline)
    return 0 if print_tables(folder) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"{error} Its log is in the folder.")
