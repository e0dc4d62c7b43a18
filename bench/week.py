"""A simulated week of 100 million requests, through the journal, the checks and the report.

python bench/week.py [--days 7] [--requests 100000000] [--keep DIR]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from math import sin, tau
from pathlib import Path
from random import Random

import msgspec

from chaos import __version__, events
from chaos.core.findings import signature_of
from chaos.evaluate.verdict import Verdict
from chaos.report.files import write_after_run
from chaos.run.load_link import TALLY_INTERVAL
from chaos.scenario import Duration, Scenario
from chaos.store.journal import Journal, read_journal
from chaos.triage import Incident, RootCause
from chaos.util.histogram import Histogram
from chaos.util.text import Redactor

DAY, MB, START = 86400, 1e6, 1.8e9
WORKLOADS = ["chat", "completions", "tools", "sampling", "structured", "responses"]
FAULTS = ["disconnect-fin", "disconnect-rst", "kill-engine", "freeze-engine"]
KILL_EVERY, FREEZE_EVERY, RESTART, FREEZE = 12 * 3600, 1800, 90, 10
MAX_SECONDS, MAX_REPORT_MB, MAX_MEMORY_MB, MAX_JOURNAL_MB_A_DAY = 30, 10, 250, 200
CAUSE = RootCause("KeyError", "'cmpl-7f3a'", "vllm/v1/core/sched/scheduler.py:912 in update")
TRACEBACK = "Traceback (most recent call last):\n" + '  File "vllm/core.py", line 1, in step\n' * 60


class Simulation:
    """A freeze every half hour, two kills a day, an unplanned death, a leak and rare errors."""

    def __init__(self, seconds: int, requests: int) -> None:
        self.rng = Random(1)
        self.seconds, self.requests_left = seconds, requests
        self.born, self.down_until, self.faults = 0, 0, 0
        self.first_tokens = [self._latencies(0.12, 300) for _ in range(64)]
        self.inter_tokens = [self._latencies(0.022, 9000) for _ in range(64)]

    def __iter__(self) -> Iterator[events.Event]:
        scenario = Scenario(duration=Duration(self.seconds), users=256, seed=1)
        command = ["vllm", "serve", "simulated"]
        yield events.RunStarted(START, __version__, "week", scenario, "http://a", command, False)
        yield from (events.SourceStatus(START, source, True) for source in events.SOURCES)
        yield from (events.Listening(START), events.ServerUp(START))
        yield events.LoadStarted(START, "simulated", "0.35.0", WORKLOADS, FAULTS, [])
        for second in range(1, self.seconds + 1):
            yield from self._faults(second)
            if second >= self.down_until:
                yield from self._samples(second)
            if second % TALLY_INTERVAL == 0:
                yield self._tally(second)
        yield events.RunEnded(START + self.seconds, "completed", "", self.seconds)

    def _latencies(self, median: float, count: int) -> Histogram:
        histogram, median = Histogram(), median * self.rng.uniform(0.9, 1.1)
        for _ in range(count):
            histogram.add(median * self.rng.lognormvariate(0, 0.4))
        return histogram

    def _faults(self, second: int) -> Iterator[events.Event]:
        at, is_killed = START + second, second % KILL_EVERY == KILL_EVERY - 900
        if is_killed:
            self.faults += 1
            yield events.FaultFired(at, self.faults, "kill-engine", True, excuses=["cut", "error"])
            yield events.OutageSignal(at + 0.1, "exit", "EngineCore exited.")
        elif second == self.seconds // 2 + 300:
            death = Incident("engine_death", at, ("KeyError", "update"), CAUSE, TRACEBACK)
            yield events.OutageSignal(at, "log", "The log tells of a death.", death)
        else:
            yield from self._rest_of_faults(second)
            return
        self.down_until = second + RESTART
        yield events.Aftermath(at + 0.5, exit_status=0)

    def _rest_of_faults(self, second: int) -> Iterator[events.Event]:
        at = START + second
        if second == self.down_until:
            self.born = second
            yield events.ServerUp(at, same_process=False)
            if second % KILL_EVERY == KILL_EVERY - 900 + RESTART:
                yield events.FaultEnded(at, self.faults, "kill-engine", "EngineCore", True)
        elif second % FREEZE_EVERY == 600:
            self.faults += 1
            yield events.FaultFired(at, self.faults, "freeze-engine", excuses=["stall"])
        elif second % FREEZE_EVERY == 600 + FREEZE:
            yield events.FaultEnded(at, self.faults, "freeze-engine", "EngineCore", True)
            yield events.Resumed(at, "freeze-engine", self.rng.uniform(0.02, 0.2))

    def _samples(self, second: int) -> Iterator[events.Event]:
        at, age, rng = START + second, second - self.born, self.rng
        if second % 10 == 0:
            yield events.ServerSample(at, 250, 3, rng.random(), age * 5e3, age * 4e4, 0, START)
            yield events.ProbeSample(at, 520 + rng.randrange(30), rng.random() / 50)
        if second % 5 == 0:
            levels = {"api": 9e8 + 6000 * age, "engine": 2.1e9, "worker": 5.4e9, "other": 4e7}
            used = {
                role: events.ResourceUsage(1, int(level + rng.random() * 2e7), 90, 40, 30)
                for role, level in levels.items()
            }
            room = dict.fromkeys(used, events.ResourceUsage(memory=int(6e10), descriptors=65000))
            yield events.ResourceSample(at, used, room)

    def _tally(self, second: int) -> events.Tally:
        rng, tally = self.rng, events.Tally(START + second, load_seconds=second)
        if second < self.down_until:
            return tally
        left = (self.seconds - second) / TALLY_INTERVAL + 1
        swing = 1 + 0.1 * sin(tau * second / DAY) + rng.uniform(-0.05, 0.05)
        count = self.requests_left if left == 1 else round(self.requests_left / left * swing)
        self.requests_left -= count
        dropped, each = count // 20, count // len(WORKLOADS)
        for name in WORKLOADS:
            tally.counts.append(events.Count(name, "ok", "", each - dropped // len(WORKLOADS)))
            tally.exercised[name] = each
        if rng.random() < 0.001:
            detail = f"kind-{rng.randrange(20)}", "chat"
            name = signature_of("logprobs", detail)
            tally.counts.append(events.Count("chat", "failed", name, 1))
            summary = "A logprob is not a number."
            tally.troubles.append(
                events.Trouble(
                    name,
                    "logprobs",
                    "error",
                    summary,
                    1,
                    ["x" * 99],
                    kind="logprobs",
                    detail=detail,
                )
            )
        rest = count - sum(counted.requests for counted in tally.counts)
        tally.counts.append(events.Count("chat", "abandoned", FAULTS[0], rest))
        tally.socket_faults = dict.fromkeys(FAULTS[:2], rest // 2)
        tally.chunks, tally.in_flight, tally.lag = count * 30, 256, rng.random() / 100
        tally.effort = events.Effort(1, rng.random(), rng.random())
        tally.first_token = rng.choice(self.first_tokens)
        tally.inter_token = rng.choice(self.inter_tokens)
        return tally


def write_journal(folder: Path, days: float, requests: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    journal = Journal(folder / "journal.sqlite", Redactor())
    count = sum(1 for _ in map(journal.append, Simulation(round(days * DAY), requests)))
    journal.close()
    print(f"{count:,} events, {requests:,} requests in {days:g} days")


def timed(name: str, status: int, *arguments: str) -> list[tuple[str, float, int]]:
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, ending, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ending) != status:
        sys.exit(f"{name} should have exited with {status}.")
    return [
        (f"{name}, seconds", time.monotonic() - began, MAX_SECONDS),
        (f"{name}, CPU seconds", usage.ru_utime + usage.ru_stime, MAX_SECONDS),
        (f"{name}, peak MB", usage.ru_maxrss * 1024 / MB, MAX_MEMORY_MB),
    ]


def write_as_a_run_does(folder: Path) -> None:
    verdict = msgspec.json.decode((folder / "again" / "verdict.json").read_bytes(), type=Verdict)
    write_after_run(folder, verdict, read_journal(folder / "journal.sqlite"))


def measure(folder: Path, days: float) -> bool:
    figures = [
        (
            "Journal, MB a day",
            (folder / "journal.sqlite").stat().st_size / MB / days,
            MAX_JOURNAL_MB_A_DAY,
        ),
        *timed(
            "The report command",
            1,
            "-m",
            "chaos",
            "report",
            str(folder),
            "--out",
            str(folder / "again"),
        ),
        *timed("At the end of a run", 0, __file__, "--end-of-run", str(folder)),
        ("report.html, MB", (folder / "report.html").stat().st_size / MB, MAX_REPORT_MB),
    ]
    for name, value, limit in figures:
        print(f"{name:36}{value:8.1f}  (limit {limit}){'  MISSED' * (value >= limit)}")
    return all(value < limit for _, value, limit in figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--requests", type=int, default=100_000_000)
    parser.add_argument("--keep", type=Path, help="Keep the run here, or use the one that is.")
    parser.add_argument("--end-of-run", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.end_of_run:
        write_as_a_run_does(options.end_of_run)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "journal.sqlite").exists():
            write_journal(folder, options.days, options.requests)
        sys.exit(0 if measure(folder, options.days) else 1)


if __name__ == "__main__":
    main()
