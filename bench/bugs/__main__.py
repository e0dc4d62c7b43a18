"""`make bench-bugs`: soaks vLLMs that have known defects. docs/real-bugs.md gives the method."""

import argparse
import os
import sys
import time
from collections import defaultdict
from itertools import groupby
from math import inf
from pathlib import Path
from statistics import median

import anyio

from bench.bugs import runs
from bench.bugs.defects import DEFECTS
from bench.bugs.environments import RELEASES, environment, with_router
from bench.bugs.score import Score
from bench.bugs.soaks import SOAKS
from bench.speed.rig import BenchError
from chaos.standin.releases import NEWEST
from chaos.util.errors import first_error

TARGET_SECONDS = 60


def folder_of(out, soak, seed):
    return out / f"{soak.name}-{seed}"


def scored(out, soak, seed):
    return Score(soak, folder_of(out, soak, seed)).catch_up()


def print_table(out, soaks, seeds):
    """Returns whether every defect was found with every seed, and soon enough."""
    scores = {soak.name: [scored(out, soak, seed) for seed in seeds] for soak in soaks}
    print("| Release | Soak | Defect | Found | Seconds of load |\n|---|---|---|---|---|")
    times, not_run = [], 0
    for defect in (defect for defect in DEFECTS if defect.soak in scores):
        each = [
            s.seconds.get(defect.title, inf) if s.is_done else None for s in scores[defect.soak]
        ]
        tries = [seconds for seconds in each if seconds is not None]
        times, not_run = times + tries, not_run + len(each) - len(tries)
        release = SOAKS[defect.soak].server.release
        cells = [
            release,
            defect.soak.removeprefix(f"{release}-"),
            defect.title + " †" * defect.needs_knowledge,
            f"{len(tries) - tries.count(inf)}/{len(tries)}",
            ", ".join({None: "not run", inf: "missed"}.get(s) or f"{s:.0f}" for s in each),
        ]
        print(f"| {' | '.join(cells)} |")
    middle = median(times) if times else inf
    print(f"\nFound in {len(times) - times.count(inf)} of {len(times)} tries; {not_run} not run.")
    print(f"Median: {middle:.0f} s of load, with a miss as endless (target: {TARGET_SECONDS})")
    print_unexplained(scores)
    return not not_run and inf not in times and middle < TARGET_SECONDS


def print_unexplained(scores):
    """Each is a new defect or a false alarm. Old releases have many defects that nobody lists."""
    where = defaultdict(dict)
    for name in (name for name in scores if SOAKS[name].server.release == NEWEST):
        for finding in (one for score in scores[name] for one in score.unexplained()):
            where[f"{finding.severity} {finding.signature}"][name] = None
    print(f"\nFindings on {NEWEST} that are no known defect: {len(where)}")
    for signature, names in sorted(where.items()):
        print(f"  {signature} ({', '.join(names)})")


async def measure(due, python, given, deadline):
    """`due` are the soaks and seeds of one release."""

    async def run_each(tries, run):
        for soak, seed in tries:
            if (began := time.monotonic()) < deadline:
                found = len((await run(soak, seed, folder_of(given.out, soak, seed))).seconds)
                took = time.monotonic() - began
                print(f"{soak.name}, seed {seed}: found {found}, took {took:.0f} s", flush=True)

    async def launched(soak, seed, folder):
        env = with_router(given.envs) if soak.needs_router else os.environ
        return await runs.run_launched(soak, seed, folder, python, env)

    for _, group in groupby(due, lambda one: (one[0].server, one[0].is_attached)):
        tries = list(group)
        if (first := tries[0][0]).is_attached:
            async with runs.shared_start(first, python, given.out) as start:
                await run_each(tries, start.run)
        else:
            await run_each(tries, launched)


def arguments():
    names = [*dict.fromkeys(soak.server.release for soak in SOAKS.values()), *SOAKS]
    parser = argparse.ArgumentParser(prog="python -m bench.bugs", description=__doc__)
    add, folder = parser.add_argument, lambda text: Path(text).absolute()
    add("names", nargs="*", metavar="RELEASE|SOAK", help=", ".join(names))
    add("--seeds", type=int, nargs="+", default=[1, 2, 3])
    add("--out", type=folder, default="runs/bugs", help="for the run folders")
    add("--envs", type=folder, default="runs/envs", help="for the old releases and the router")
    add("--keep", action="store_true", help="do not remove the releases that were installed")
    add("--stop-after", type=float, default=inf, metavar="SECONDS", help="begin no run later")
    given = parser.parse_args()
    if unknown := set(given.names) - set(names):
        parser.error(f"There is no release or soak {min(unknown)}. Choose from {', '.join(names)}.")
    return given


def main():
    given = arguments()
    deadline, names = time.monotonic() + given.stop_after, set(given.names or SOAKS)
    soaks = [soak for soak in SOAKS.values() if {soak.name, soak.server.release} & names]
    given.out.mkdir(parents=True, exist_ok=True)
    tries = [(soak, seed) for soak in soaks for seed in given.seeds]
    due = [one for one in tries if not scored(given.out, *one).is_done]
    for release, own in groupby(due, lambda one: one[0].server.release):
        if time.monotonic() < deadline:
            with environment(RELEASES[release], given.envs, given.keep) as python:
                anyio.run(measure, list(own), python, given, deadline)
    sys.exit(0 if print_table(given.out, soaks, given.seeds) else "A target is not met.")


if __name__ == "__main__":
    try:
        main()
    except* BenchError as errors:
        sys.exit(str(first_error(errors)))
    except* KeyboardInterrupt:
        sys.exit("Interrupted. The same command goes on from here.")
