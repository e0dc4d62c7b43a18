"""`make bench`, or `python -m bench.speed [PART...]`. docs/performance.md gives the method."""

import argparse
import json
import os
import signal
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median, quantiles

from bench.speed import clients
from bench.speed.clients import LOCUST, OURS, RUST, TOKENS, VLLM
from bench.speed.rig import BenchError, measure, mock_server, running
from chaos.events import Tally
from chaos.store.journal import read_journal

STREAMS, INTERVAL = 64, 0.02
MANY_STREAMS, MANY_INTERVAL = 5000, 0.2
# Streams run in step, so a window of whole requests holds its share of their starts and ends.
REQUEST = TOKENS * INTERVAL
# With so few tokens, the cost of a request outweighs that of its chunks.
FEW_TOKENS = 8
# By the tokens in an answer: the most that we may cost, as a multiple of each peer.
TARGETS = {TOKENS: {LOCUST: 0.35, RUST: 1.25}, FEW_TOKENS: {LOCUST: 1.0, RUST: 2.5}}
FIRST_TOKEN_ERROR_MS = 5


@contextmanager
def trial(command, streams, interval, module="chaos.mock", **options):
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = Path(name)
        with mock_server(folder, interval, module) as mock:
            log = folder / "client.log"
            with running(command(folder, mock, streams, **options), log) as process:
                yield process, log, mock


def require_pass(process, log):
    if process.wait():
        raise BenchError(f"The soak did not pass:\n{log.read_text()}")


def final_verdict(process, log):
    process.wait()
    return json.loads((log.parent / "run/verdict.json").read_text())


def require_no_failure(process, log):
    """Ends the soak. A request that fails is no longer checked in full, so it could cost less."""
    process.terminate()
    verdict = final_verdict(process, log)
    if verdict["verdict"] == "fail" or verdict["totals"]["failed"] or not verdict["totals"]["ok"]:
        raise BenchError(f"The soak's requests did not succeed:\n{log.read_text()}")


def cost(arguments, tokens=TOKENS):
    """Returns whether the targets are met."""
    contenders, targets = clients.installed(), TARGETS[tokens]
    if tokens != TOKENS:
        contenders.pop(VLLM, None)
    windows = {name: [] for name in contenders}
    for turn in range(arguments.rounds):
        for name in list(contenders)[:: -1 if turn % 2 else 1]:
            # It takes longer to start than the others take in all, and no target depends on it.
            if turn and name == VLLM:
                continue
            with trial(contenders[name], STREAMS, INTERVAL, tokens=tokens) as parts:
                window = measure(*parts, STREAMS, REQUEST / 2, 2 * REQUEST)
                # The mock counts what it sends, so a client that reads nothing would get a figure.
                if "Traceback" in (said := parts[1].read_text()):
                    raise BenchError(f"{name} failed:\n{said[-2000:]}")
                if name == OURS:
                    require_no_failure(*parts[:2])
            windows[name].append(window)
            print(f"Round {turn + 1}, {name}: {window.microseconds:.1f} us", flush=True)
    print(f"CPU per chunk: {STREAMS} streams of {tokens} tokens at {1 / INTERVAL:g} a second")
    print(f"{'':20} us/chunk      (range)  chunks/s  chunks/wake-up  MB  machine busy")
    costs = {}
    for name, taken in windows.items():
        each = [window.microseconds for window in taken]
        costs[name], chunks = median(each), sum(window.chunks for window in taken)
        print(
            f"{name:20} {costs[name]:8.1f} {f'({min(each):.1f}-{max(each):.1f})':>12}"
            f" {chunks / sum(window.seconds for window in taken):9,.0f}"
            f" {chunks / sum(window.wakeups for window in taken):14.1f}"
            f" {taken[-1].megabytes:4.0f} {fmean(window.machine_busy for window in taken):13.0%}"
        )
    controller = median(1e6 * window.cpu_seconds[0] / window.chunks for window in windows[OURS])
    print(f"Of ours, the controller takes {controller:.1f} us")
    rate = 1e6 / costs[OURS]
    print(f"At this cost, one core takes {rate:,.0f} chunks/s, or {rate / tokens:,.0f} requests/s")
    ratios = {name: costs[OURS] / costs[name] for name in targets if name in costs}
    for name, target in targets.items():
        found = f"{ratios[name]:.2f}" if name in ratios else "not installed"
        print(f"Ours over {name}: {found} (target: at most {target:g})")
    return all(ratio <= targets[name] for name, ratio in ratios.items())


def flat_out(_):
    with trial(clients.ours, STREAMS, 0) as parts:
        window = measure(*parts, STREAMS, 2, 8)
        require_no_failure(*parts[:2])
    print(
        f"Flat out: {window.chunks / window.seconds:,.0f} chunks/s, which is "
        f"{1e6 / window.microseconds:,.0f} per second of CPU. "
        f"Machine busy: {window.machine_busy:.0%}"
    )


def many(_):
    """Returns whether the soak passed."""
    request = TOKENS * MANY_INTERVAL
    with trial(clients.ours, MANY_STREAMS, MANY_INTERVAL, duration="40s") as (process, log, mock):
        window = measure(process, log, mock, MANY_STREAMS, 5, request)
        verdict = final_verdict(process, log)
        events = read_journal(next(log.parent.glob("run/journal*")))
        lags = [event.lag for event in events if isinstance(event, Tally)]
    totals = verdict["totals"]
    print(
        f"{window.streams:,.0f} open streams in one worker, {1 / MANY_INTERVAL:g} tokens/s each: "
        f"{window.chunks / window.seconds:,.0f} chunks/s, {window.microseconds:.1f} us per chunk, "
        f"{sum(window.cpu_seconds) / window.seconds:.0%} of a core, {window.megabytes:.0f} MB\n"
        f"Worst lag in two seconds: median {median(lags) * 1e3:.0f} ms, most {max(lags) * 1e3:.0f}"
        f" ms. {totals['ok']:,} of {totals['requests']:,} requests ok: {verdict['verdict']}. "
        f"Machine busy: {window.machine_busy:.0%}"
    )
    return verdict["verdict"] == "pass"


def timing(_):
    """Returns whether the first-token times are exact enough."""
    print(f"Timing in ms, with the mock's steps {INTERVAL * 1e3:g} ms apart")
    print(f"{'':24} samples  median: mock's   ours   error: median    p99")
    options = {"duration": "20s", "options": ("--plugin", Path(__file__).with_name("stamps.py"))}
    errors = []
    for streams in (1, STREAMS):
        with tempfile.TemporaryDirectory(prefix="bench-") as name:
            folder, log = Path(name), Path(name, "client.log")
            with (
                mock_server(folder, INTERVAL, "bench.speed.stamps") as mock,
                running(clients.ours(folder, mock, streams, **options), log) as process,
            ):
                require_pass(process, log)
            written, read = (
                json.loads((folder / f"{side}.json").read_text()) for side in ("written", "read")
            )
        waits, counted = [], []
        for key, (is_counted, asked, sent, tokens) in read.items():
            true, ours = _waits([sent, *written[key]]), _waits([asked, *tokens])
            waits.append(list(zip(true, ours, strict=True)))
            counted += waits[-1][:1] * is_counted
        errors.append(_print_errors(f"{streams} open, first token", [each[0] for each in waits]))
        if 1 < len(counted) < len(waits):
            _print_errors("  without those in a lag", counted)
        _print_errors(f"{streams} open, inter-token", [pair for each in waits for pair in each[1:]])
    print(f"Target: a first token's p99 error is under {FIRST_TOKEN_ERROR_MS} ms")
    return max(errors) < FIRST_TOKEN_ERROR_MS


def _waits(times):
    return [1e3 * (later - earlier) for earlier, later in pairwise(times)]


def _print_errors(title, pairs):
    """Returns the p99."""
    true, ours = map(median, zip(*pairs, strict=True))
    errors = quantiles([abs(b - a) for a, b in pairs], n=100, method="inclusive")
    print(
        f"{title:24} {len(pairs):7} {true:15.2f} {ours:6.2f} {errors[49]:15.2f} {errors[98]:6.2f}"
    )
    return errors[98]


PARTS = {
    "cost": cost,
    "short": partial(cost, tokens=FEW_TOKENS),
    "flat-out": flat_out,
    "many": many,
    "timing": timing,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Of {', '.join(PARTS)}.")
    parser.add_argument(
        "--rounds", type=int, default=3, help="Turns of each client in `cost` and `short`."
    )
    arguments = parser.parse_args()
    if set(arguments.parts) - set(PARTS) or arguments.rounds < 1:
        parser.error(f"The parts are {', '.join(PARTS)}, and --rounds is at least 1.")
    if sys.platform != "linux":
        parser.error("It reads other processes' CPU clocks, which needs Linux.")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    # So that its clients and mocks end with it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    missed = False
    for name in arguments.parts or PARTS:
        print(flush=True)
        try:
            missed |= PARTS[name](arguments) is False
        except BenchError as error:
            sys.exit(str(error))
    sys.exit("A target is missed." if missed else 0)


if __name__ == "__main__":
    main()
