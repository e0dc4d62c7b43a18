"""`make bench-bugs`, or `python -m bench.bugs [RELEASE...]`. docs/real-bugs.md gives the method."""

import argparse
import sys
from pathlib import Path
from statistics import median

from bench.bugs import runs
from bench.bugs.defects import DEFECTS
from bench.bugs.environments import RELEASES, environment

TARGET_SECONDS = 120
# Of the releases that have known defects.
NEWEST = "0.35.0"
_THREADS = runs.Soak(
    "threads",
    ("--workloads", "threads", "--duration", "10s", "--stall-timeout", "8s", "--faults", "none"),
)
# A set-up of the server that spoils every streamed Response, so it has a run of its own.
_PARSER_CONTEXT = runs.Soak(
    "parser-context",
    ("release", "--duration", "10s", "--faults", "none"),
    variables=(("VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT", "1"),),
)
# Unplanned downtime comes out of a run's duration, and 0.10.2 has much of it.
_DURATIONS = {"0.35.0": "2m", "0.10.2": "4m", "0.5.4": "2m"}


def soaks_of(version, duration):
    words = ("release", "--duration", duration or _DURATIONS.get(version))
    # The probe's faults take three more restarts, and only the newest has a defect that needs them.
    stock = runs.Soak("release", words if version == NEWEST else (*words, "--no-probe"))
    wanted = {defect.soak for defect in DEFECTS if defect.release == version}
    return [soak for soak in (stock, _THREADS, _PARSER_CONTEXT) if soak.name in wanted]


def folder_of(out, version, soak, seed):
    return out / f"{version}-{soak}-{seed}"


def score(out, seeds):
    """Prints a row for each defect whose runs are there. Returns whether the targets are met."""

    def findings_by_seed(version, soak):
        folders = (folder_of(out, version, soak, seed) for seed in seeds)
        return [runs.findings(folder) for folder in folders if runs.is_done(folder)]

    print(f"| Release | Defect | Found | Named | Seconds of load | Reported on {NEWEST} |")
    print("|---|---|---|---|---|---|")
    times, is_met = [], True
    for defect in DEFECTS:
        if not (by_seed := findings_by_seed(defect.release, defect.soak)):
            continue
        firsts = [min((f.load_seconds for f in defect.shown_by(s)), default=None) for s in by_seed]
        found = [first for first in firsts if first is not None]
        named = sum(bool(defect.named_by(findings)) for findings in by_seed)
        newest = [] if defect.release == NEWEST else findings_by_seed(NEWEST, defect.soak)
        again = sum(bool(defect.named_by(findings)) for findings in newest)
        each = ", ".join("missed" if first is None else f"{first:.0f}" for first in firsts)
        cells = [defect.release, defect.title, f"{len(found)}/{len(by_seed)}", named, each]
        print(f"| {' | '.join(map(str, cells))} | {f'{again}/{len(newest)}' if newest else ''} |")
        times += [float("inf") if first is None else first for first in firsts]
        is_met &= named == len(by_seed) and not again
    middle = median(times) if times else float("inf")
    print(f"\nMedian: {middle:.0f} s of load, with a miss as endless (target: {TARGET_SECONDS})")
    return is_met and middle < TARGET_SECONDS


def main():
    versions = list(dict.fromkeys(defect.release for defect in DEFECTS))
    parser = argparse.ArgumentParser(prog="python -m bench.bugs", description=__doc__)
    parser.add_argument("versions", nargs="*", metavar="RELEASE", help=", ".join(versions))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--duration", help=f"of `release`; default: {_DURATIONS}")
    parser.add_argument("--out", type=Path, default=Path("runs/bugs"), help="for the run folders")
    parser.add_argument("--envs", type=Path, default=Path("runs/envs"), help="for the releases")
    parser.add_argument("--keep", action="store_true", help="do not remove what was installed")
    given = parser.parse_args()
    if set(given.versions) - set(versions):
        parser.error(f"The releases are {', '.join(versions)}.")
    for version in given.versions or versions:
        due = [
            (soak, seed, folder)
            for soak in soaks_of(version, given.duration)
            for seed in given.seeds
            if not runs.is_done(folder := folder_of(given.out, version, soak.name, seed))
        ]
        if due:
            with environment(RELEASES[version], given.envs.absolute(), given.keep) as python:
                for soak, seed, folder in due:
                    runs.run(soak, RELEASES[version], python, seed, folder)
    sys.exit(0 if score(given.out, given.seeds) else "A target is missed.")


if __name__ == "__main__":
    main()
