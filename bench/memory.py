"""The tester's memory and disk over a long soak of the mock. See docs/performance.md.

python bench/memory.py [steady|failing|down] [--minutes 60] [--keep DIR]
"""

import argparse
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from itertools import pairwise
from math import prod
from pathlib import Path

import psutil

from chaos.target.address import free_port

MB, INTERVAL, WARM_UP_SHARE, BLOCKS = 1e6, 5, 1 / 6, 10
MODES = {
    # No pause between tokens, so that the tester or the mock is always busy.
    "steady": ["--token-interval", "0"],
    "failing": ["--token-interval", "0", "--defect", "novel-errors"],
    "down": ["--token-interval", "0", "--defect", "engine-death:2000"],
}
WORKLOADS = "chat=3,completions=2,tools,responses,sampling,structured,twins"


def memory_of(tester):
    """Resident; the part that is no file's, which the kernel can't drop; and the controller's."""
    resident, own = 0, []
    for process in (tester, *tester.children(recursive=True)):
        with suppress(psutil.Error):
            used = process.memory_info()
            resident += used.rss
            own.append(used.rss - used.shared)
    return resident, sum(own), sum(own[:1])


def size_of(folder, pattern):
    total = 0
    for file in folder.glob(pattern):
        with suppress(OSError):
            total += file.stat().st_size
    return total


def journal_size(path):
    """With what is still in its write-ahead log."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        return prod(db.execute(f"PRAGMA page_{part}").fetchone()[0] for part in ("count", "size"))
    return 0


def soak(mode, seconds, folder):
    """Samples of the time, our three memory figures, and the journal's size."""
    port, log, cli = free_port(), folder / "mock.log", [sys.executable, "-m", "chaos"]
    words = ["soak", "--url", f"http://127.0.0.1:{port}", "--server-log", log, "--seed", "1"]
    words += ["--users", "64", "--duration", f"{seconds}s", "--workloads", WORKLOADS]
    words += ["--out", folder / "run", "--metrics-port", "0", "--startup-timeout", "1d"]
    samples = []
    with log.open("ab") as output, (folder / "output.txt").open("wb") as told:
        mock = subprocess.Popen([*cli, "mock", "--port", str(port), *MODES[mode]], stdout=output)
        tester, began = psutil.Popen([*cli, *words], stdout=told), time.monotonic()
        try:
            while tester.poll() is None:
                time.sleep(INTERVAL)
                journal = journal_size(folder / "run/journal.sqlite")
                with suppress(psutil.Error):
                    samples.append((time.monotonic() - began, *memory_of(tester), journal))
                if log.stat().st_size > 200 * MB:
                    output.truncate(0)
        finally:
            for process in (mock, tester):
                with suppress(psutil.Error):
                    process.terminate()
                process.wait()
    return samples


def growth(times, sizes):
    """MB an hour, with twice its standard error. That is over blocks, as near samples are alike."""
    slope, start = statistics.linear_regression(times, sizes)
    cuts = [len(times) * block // BLOCKS for block in range(BLOCKS + 1)]
    means = [[statistics.fmean(one[a:b]) for a, b in pairwise(cuts)] for one in (times, sizes)]
    squares = sum((size - start - slope * at) ** 2 for at, size in zip(*means, strict=True))
    error = (squares / (BLOCKS - 2) / BLOCKS / statistics.pvariance(means[0])) ** 0.5
    return f"{slope * 3600 / MB:.2f} +- {2 * error * 3600 / MB:.2f}"


def main(mode, minutes, folder):
    seconds = round(60 * minutes)
    samples = soak(mode, seconds, folder)
    (folder / "samples.json").write_text(json.dumps(samples))
    # A soak that ends early would look flat.
    if not samples or samples[-1][0] < seconds - 2 * INTERVAL:
        sys.exit(f"The soak ended early:\n{(folder / 'output.txt').read_text()[-2000:]}")
    times, _, memory, controller, journal = zip(
        *(sample for sample in samples if WARM_UP_SHARE * seconds <= sample[0] < seconds),
        strict=True,
    )
    verdict = json.loads((folder / "run/verdict.json").read_text())
    totals, slope = verdict["totals"], statistics.linear_regression
    print(f"{mode}: {verdict['verdict']}, {len(verdict['findings'])} findings")
    print(f"{totals['requests']:,} requests and {totals['chunks']:,} chunks in {minutes:g} minutes")
    print(f"Peak memory: {max(sample[1] for sample in samples) / MB:.0f} MB")
    whole, part = (growth(times, one) for one in (memory, controller))
    print(f"Growth after warm-up: {whole} MB an hour, of which {part} in the controller")
    print(f"Journal: {slope(times, journal).slope * 86400 / MB:.0f} MB a day")
    print(f"Logs: {size_of(folder / 'run', 'server.log*') / MB:.0f} MB")
    print(f"Bundles: {size_of(folder / 'run', 'bundles/*') / MB:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("mode", choices=MODES, nargs="?", default="steady")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--keep", type=Path, help="a new folder for the run")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (given.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        main(given.mode, given.minutes, given.keep or Path(scratch))
