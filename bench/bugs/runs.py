"""One soak, and what it found at which second of load."""

import json
import subprocess
import sys
from bisect import bisect_left
from dataclasses import dataclass

from bench.bugs.environments import target
from chaos.events import OutageSignal, RunEnded, ServerUp, Tally
from chaos.store.journal import read_journal


@dataclass(frozen=True)
class Soak:
    """`words` come before the target."""

    name: str
    words: tuple[str, ...]
    serve_options: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Found:
    signature: str
    # The summary and the evidence.
    text: str
    count: int
    load_seconds: float


def is_done(folder):
    """One that was interrupted has a verdict too."""
    if not (folder / "verdict.json").exists():
        return False
    ends = [e for e in read_journal(folder / "journal.sqlite") if isinstance(e, RunEnded)]
    return bool(ends) and ends[-1].ending in ("completed", "gave-up")


def run(soak, release, python, seed, folder):
    """A run that is there already is left alone, so an interrupted benchmark can go on."""
    if is_done(folder):
        return
    print(f"{release.version}, {soak.name}, seed {seed}: {folder}", flush=True)
    last_words, env = target(release, python, soak.serve_options)
    command = [sys.executable, "-m", "chaos", "soak", *soak.words, "--seed", seed, "--resume"]
    command += ["--out", folder, "--metrics-port", 0, *last_words]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (output := folder.with_name(f"{folder.name}.txt")).open("ab") as file:
        env |= dict(soak.variables)
        subprocess.run(list(map(str, command)), env=env, stdout=file, stderr=file, check=False)
    if not is_done(folder):
        sys.exit(f"It did not come to its end:\n{output.read_text(errors='replace')[-2000:]}")


def findings(folder):
    """A finding's time is that of the first tally at or after it: up to 2 s late."""
    tallies = list(_load_served(folder))

    def load_seconds(at):
        return tallies[min(bisect_left(tallies, (at,)), len(tallies) - 1)][1] if tallies else 0.0

    return [
        Found(
            one["signature"],
            "\n".join([one["summary"], *one["evidence"]]),
            one["count"],
            load_seconds(one["first_at"]),
        )
        for one in verdict(folder)["findings"]
    ]


def _load_served(folder):
    """Each tally's time, and the seconds of load until then, without those of an outage."""
    is_down, counted, served = False, 0.0, 0.0
    for event in read_journal(folder / "journal.sqlite"):
        if isinstance(event, OutageSignal | ServerUp):
            is_down = isinstance(event, OutageSignal)
        elif isinstance(event, Tally):
            served += 0 if is_down else event.load_seconds - counted
            counted = event.load_seconds
            yield event.at, served


def verdict(folder):
    return json.loads((folder / "verdict.json").read_text())
