"""`vllm-chaos replay`: how often a bundle brings its finding back, and whether that means fixed."""

import os
import shlex
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

from chaos.config.baseline import load_baseline
from chaos.core.options import Options
from chaos.evaluate.rates import chances_to_rule_out
from chaos.report.words import counted
from chaos.repro.driver import ReplayDriver
from chaos.repro.entry import opened
from chaos.repro.trials import run_trials
from chaos.store.bundle import Bundle, Replays
from chaos.util.errors import UsageError
from chaos.util.files import write_whole
from chaos.util.terminal import say
from chaos.util.text import printable, read_text

CAME_BACK, FIXED, NOT_SEEN = 1, 0, 3
_USUAL_TIMES, _MAX_UNASKED = 5, 30
_LARGEST_RECORD = 1024


def run_replay(path: Path, options: Options, times: int | None) -> int:
    bundle, settings = opened(path, options)
    before, seen = _earlier_replays(path, bundle), Replays(0, 0)
    needed = _clean_replays_needed(before) if before else 0
    most = times or max(_USUAL_TIMES, min(needed, _MAX_UNASKED))
    obstacles: list[str] = []

    async def job(driver: ReplayDriver) -> None:
        case = await driver.take(bundle)
        for note in driver.notes:
            say(note)
        while seen.tries < most:
            came_back = await driver.shows(case)
            seen.tries, seen.hits = seen.tries + 1, seen.hits + came_back
            result = "it came back" if came_back else "not seen"
            if not came_back and (why := await driver.why_in_vain(case)):
                obstacles.append(why)
                result += f", but {why}"
            say(f"Replay {seen.tries} of {most}: {result}")

    driver, cut_short, shown_at_once, _ = run_trials(bundle, settings, job)
    if shown_at_once:
        seen.tries = seen.hits = 1
    lines = [f"It ended early: {cut_short}"] if cut_short else []
    lines += [f"Also seen: {name} ({count}x)" for name, count in driver.others.most_common(10)]
    if seen.hits:
        _remember(path, seen, before)
        status, line = CAME_BACK, f"Came back in {seen.hits} of {counted(seen.tries, 'replay')}."
    else:
        status, line = judge_absence(
            path, bundle, before, seen.tries - len(obstacles), bool(driver.notes)
        )
        if obstacles and status != FIXED:
            line = (
                f"Not seen, but in {len(obstacles)} of {counted(seen.tries, 'replay')} it had no "
                f"chance to show: {obstacles[-1]}. That does not show a fix."
            )
    print(printable("\n".join(["", *lines, line])))
    return status


def judge_absence(
    path: Path, bundle: Bundle, before: Replays | None, tries: int, is_partial: bool
) -> tuple[int, str]:
    clean = counted(tries, "replay")
    if before is None or is_partial:
        count, chances, chance = _rate_in_soak(path, bundle)
        needed = chances_to_rule_out(count, chances)
        why = "A fault was left out" if is_partial else "No replay has ever brought it back"
        return NOT_SEEN, (
            f"Not seen in {clean}. {why}, so that does not show a fix.\n"
            "Replay it on the old build first, or soak with "
            f"--until {shlex.quote(bundle.finding.signature)}: it came {counted(count, 'time')} in "
            f"{counted(chances, chance)}, and {needed:,} without it would "
            "rule that rate out at 95% confidence."
        )
    needed = _clean_replays_needed(before)
    rate = f"the old rate of {before.hits} in {before.tries}"
    if tries >= needed:
        return FIXED, f"Fixed: {clean} without it rule out {rate}, at 95% confidence."
    return NOT_SEEN, (
        f"Not seen in {clean}. To rule out {rate} at 95% confidence takes {needed - tries} more: "
        f"pass --times {needed}."
    )


def _clean_replays_needed(before: Replays) -> int:
    # One try gives no rate. If the builds are alike, its hit was as likely in any of the 20.
    return 19 if before.tries == 1 else chances_to_rule_out(before.hits, before.tries)


def _rate_in_soak(path: Path, bundle: Bundle) -> tuple[int, int, str]:
    """How often it came, in how many chances of what kind.

    That of the whole run, if the bundle still lies in its folder.
    """
    signature, count, requests = bundle.finding.signature, bundle.finding.count, bundle.requests
    # A fault that was still at work is in the bundle, and not yet in the run's count.
    fired = Counter(bundle.faults_fired) | Counter(one.choice.name for one in bundle.faults)
    with suppress(UsageError, KeyError):
        run = load_baseline(str(path.resolve().parent.parent))
        count, requests, fired = run.counts[signature], run.requests, Counter(run.faults)
    if (fault := bundle.finding.fault) and fired[fault]:
        return max(1, count), fired[fault], f"{fault} fault"
    return max(1, count), max(1, requests), "request"


def _record_of(path: Path) -> Path:
    return path.with_suffix(".replays")


def _recorded(record: Path) -> Replays | None:
    with suppress(OSError, msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(read_text(record, _LARGEST_RECORD), type=Replays)
    return None


def _earlier_replays(path: Path, bundle: Bundle) -> Replays | None:
    replays = _recorded(_record_of(path)) or bundle.replays
    return replays if replays and replays.is_possible else None


def _remember(path: Path, seen: Replays, before: Replays | None) -> None:
    """A fix must rule out the lowest rate, so that one lucky replay cannot lower the bar."""
    if before and before.hits * seen.tries < seen.hits * before.tries:
        seen = before
    record = _record_of(path)
    with suppress(OSError):
        if _recorded(record) or not os.path.lexists(record):
            write_whole(record, msgspec.json.encode(seen).decode() + "\n")
