"""False alarms and the smallest leak caught, on seeded simulated runs. See docs/leaks.md.

python bench/leaks.py [RUNS]
"""

import math
import sys
import time
from collections import Counter
from random import Random

from chaos.checks.growth.trends import FIGURES, MB, LifetimeSeries

WARM_UP, SHORTEST, REQUESTS_A_SECOND = 120, 300, 20
# A server with worker processes and a GPU.
SERIES = [
    *(
        (figure, role)
        for role in ("api", "engine", "worker", "other")
        for figure in ("memory", "descriptors", "sockets", "threads", "processes")
    ),
    ("gpu-memory", "worker"),
    ("tasks", "server"),
    ("idle-kv", "server"),
    *((figure, "server") for figure in FIGURES if FIGURES[figure].unit == "seconds"),
]
# Seconds, and seconds between samples. A day is sampled sparsely, to keep this quick.
RUNS = {"10m": (600, 5), "15m": (900, 5), "1h": (3600, 5), "24h": (86400, 120)}


# Each shape maps the share of the run that has passed to a level of about 0 to 1.
def flat(rng):
    return lambda t: 0


def plateau(rng):
    constant = rng.uniform(0.02, 0.5)
    return lambda t: 1 - math.exp(-t / constant)


def full_cache(rng):
    full_at = rng.uniform(0.1, 0.75)
    return lambda t: min(t / full_at, 1)


def sawtooth(rng):
    period, phase = rng.uniform(0.01, 0.6), rng.random()
    return lambda t: (t / period + phase) % 1


def step(rng):
    at = rng.random()
    return lambda t: t > at


def stages(rng):
    """Ramp, hold, burst, hold and idle, as in `release`."""
    period = rng.uniform(0.003, 0.5)

    def level(t):
        into = t / period % 1 * 285
        return into / 80 if into < 20 else 1 if 200 <= into < 220 else 0.25 * (into < 280)

    return level


SHAPES = (flat, plateau, full_cache, sawtooth, step, stages)


def noise(rng, deviation, correlation):
    value = rng.gauss(0, deviation)
    while True:
        yield value
        value = correlation * value + rng.gauss(0, deviation * math.sqrt(1 - correlation**2))


def fill(series, run, shape, height, wobble, leak=0.0):
    seconds, interval = run
    for at, error in zip(range(WARM_UP, seconds, interval), wobble, strict=False):
        requests = at * REQUESTS_A_SECOND
        series.add(at, requests, height * shape(at / seconds) + error + leak * requests)


def false_alarms(run, seed):
    """The shapes that were taken for growth. All are tall enough to count, if they grew."""
    rng, lifetime, shapes = Random(seed), LifetimeSeries(1, 0), {}
    for key in SERIES:
        least, shapes[key] = FIGURES[key[0]].least_growth, rng.choice(SHAPES)
        wobble = noise(rng, least * 10 ** rng.uniform(-2, 0.5), rng.choice((0, 0.5, 0.9, 0.99)))
        height = least * 10 ** rng.uniform(0, 2)
        fill(lifetime.series[key], run, shapes[key](rng), height, wobble)
    growing = [trend for trend in lifetime.trends(SHORTEST) if trend.shape == "growing"]
    return [shapes[trend.figure, trend.role].__name__ for trend in growing]


def is_caught(run, leak, deviation, seed):
    rng, lifetime = Random(seed), LifetimeSeries(1, 0)
    fill(lifetime.series["memory", "api"], run, flat(rng), 0, noise(rng, deviation, 0.9), leak)
    return lifetime.trends(SHORTEST)[0].shape == "growing"


def smallest_leak(run, deviation):
    """Bytes a request that are caught in 90 of 100 runs, to within 10%."""
    low, high = 0.5, 100_000.0
    while high > 1.1 * low:
        leak = math.sqrt(low * high)
        caught = sum(is_caught(run, leak, deviation, seed) for seed in range(100))
        low, high = (low, leak) if caught >= 90 else (leak, high)
    return high


def cost_of_a_week():
    lifetime, rng = LifetimeSeries(1, 0), Random(0)
    for key in SERIES:
        fill(lifetime.series[key], (7 * 86400, 5), flat(rng), 0, iter(rng.random, None))
    began = time.process_time()
    lifetime.trends(SHORTEST)
    spent = time.process_time() - began
    buckets = sum(len(series.buckets) for series in lifetime.series.values())
    return f"After 7 days: {buckets:,} buckets, and {spent * 1000:.0f} ms to fit them all"


def main(runs):
    print(f"{runs} runs of {len(SERIES)} series, at {REQUESTS_A_SECOND} requests a second")
    for index, (name, run) in enumerate(RUNS.items()):
        alarms = [false_alarms(run, index * runs + seed) for seed in range(runs)]
        causes = dict(Counter(shape for shapes in alarms for shape in shapes))
        print(f"{name}: false alarms in {sum(map(bool, alarms)) / runs:.1%} of runs {causes}")
        for deviation in (0.1, 1):
            leak = smallest_leak(run, deviation * MB)
            hourly = leak * REQUESTS_A_SECOND * 3600 / MB
            print(f"  {deviation} MB of noise: {leak:,.0f} B a request, {hourly:.3g} MB an hour")
    print(cost_of_a_week())


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
