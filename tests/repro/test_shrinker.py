"""The search, against servers that are a Python function."""

from random import Random

import anyio
import pytest

from chaos.core.recorded_request import SocketFaultSpec
from chaos.repro.case import Case, body_of, end_of
from chaos.repro.search import build_up, delta_debug
from chaos.repro.shrinker import Shrinker
from chaos.scenario import FaultChoice
from chaos.store.bundle import Firing
from tests.repro.made_up import flight

NOISE = {"prompt": "one two three four five", "max_tokens": 64, "top_p": 0.9, "seed": 3, "n": 2}


class Server:
    def __init__(self, fails):
        self.fails, self.deaths, self.is_fresh, self.served = fails, 0, True, 0

    async def shows(self, case):
        self.served += len(case.requests)
        self.is_fresh = bool(self.fails(case))
        if self.is_fresh:
            self.deaths, self.served = self.deaths + 1, 0
        return self.is_fresh


def crowd(count, *special, faults=()):
    others = [flight(n, NOISE, started=-n / 100, seconds=0.2) for n in range(count)]
    return Case(others, list(faults)).having([*others, *special])


def shrunk(case, server, is_lethal=True):
    shrinker = Shrinker(server, is_lethal, 3, lambda _: None)
    anyio.run(shrinker.run, case)
    return shrinker.best


def having(case, *keys):
    return [one for one in case.requests if body_of(one).keys() >= set(keys)]


@pytest.mark.parametrize("search", [delta_debug, build_up])
def test_a_search_finds_exactly_what_is_needed(search):
    rng = Random(1)
    for _ in range(100):
        items = list(range(rng.randint(1, 30)))
        needed, held = set(rng.sample(items, rng.randint(0, min(4, len(items))))), []

        async def test(kept, needed=needed, held=held):
            held.append(needed <= set(kept))
            return held[-1]

        assert anyio.run(search, items, test) == sorted(needed)
        assert search is delta_debug or sum(held) <= len(needed) + 1


def test_a_death_from_two_fields_costs_few_restarts():
    killer = flight(9000, NOISE | {"min_p": 0.5, "echo": True, "top_k": 2}, started=-0.02)
    server = Server(lambda case: having(case, "min_p", "top_k"))
    (left,) = shrunk(crowd(3000, killer), server).requests
    assert body_of(left) == {"model": "mock", "prompt": "Hi", "min_p": 0.5, "top_k": 2}
    assert server.deaths <= 7


def test_an_overlap_and_its_disconnect_are_kept():
    drop = SocketFaultSpec("disconnect-rst", "rst", "token", token=5)
    leaver = flight(9000, NOISE | {"echo": True}, started=-0.3, seconds=0.29, socket_fault=drop)
    runner = flight(9001, NOISE | {"min_tokens": 9}, started=-2, seconds=2)

    def fails(case):
        leavers = [one for one in having(case, "echo") if one.socket_fault]
        runners = having(case, "min_tokens")
        return any(b.started < end_of(a) < end_of(b) for a in leavers for b in runners)

    best = shrunk(crowd(2000, leaver, runner), Server(fails))
    assert [(one.name, one.socket_fault) for one in best.requests] == [
        (runner.name, None),
        (leaver.name, drop),
    ]


def test_a_fault_stays_only_if_it_is_needed():
    faults = [
        Firing(-at, FaultChoice(name), 0.1) for at, name in ((1, "block-loop"), (2, "slow-step"))
    ]
    server = Server(lambda c: c.requests and any(f.choice.name == "slow-step" for f in c.faults))
    best = shrunk(crowd(50, faults=faults), server, is_lethal=False)
    assert ([one.choice.name for one in best.faults], len(best.requests)) == (["slow-step"], 1)


@pytest.mark.parametrize(("requests", "fatal"), [(200, 21), (24, 21), (6, 4)])
def test_a_death_after_many_requests_is_not_pinned_on_the_last(requests, fatal):
    server = Server(lambda _: server.served >= fatal)
    assert len(shrunk(crowd(requests), server).requests) == fatal


def test_a_death_that_takes_more_than_the_bundle_holds_is_not_shrunk():
    server = Server(lambda _: server.served > 30)
    assert (shrunk(crowd(20), server), server.deaths > 0) == (None, True)


@pytest.mark.parametrize("seed", range(5))
def test_a_flaky_finding_is_still_shrunk_to_its_cause(seed):
    rng, offender = Random(seed), flight(9000, NOISE | {"echo": True}, is_offender=True)
    server = Server(lambda case: having(case, "echo") and rng.random() < 0.6)
    best = shrunk(crowd(100, offender), server, is_lethal=False)
    assert having(best, "echo") == best.requests
    assert len(best.requests[0].body) < len(offender.body)


def test_what_never_shows_is_not_shrunk():
    assert shrunk(crowd(100), Server(lambda _: False)) is None


def test_the_turns_of_a_session_lose_the_same_fields():
    first = flight(1, NOISE | {"stop": ["a", "b"]}, started=-2)
    second = flight(1, body_of(first) | {"stream": True}, turn=1, is_offender=True)

    def fails(case):
        bodies = [body_of(one) for one in case.requests]
        is_pair = len(bodies) == 2 and bodies[1] == bodies[0] | {"stream": True} != bodies[0]
        return is_pair and "b" in bodies[0].get("stop", ())

    best = shrunk(Case([first, second], []), Server(fails), is_lethal=False)
    assert body_of(best.requests[0]) == {"model": "mock", "prompt": "Hi", "stop": ["b"]}


def test_squeezing_keeps_overlaps_and_cuts_lulls():
    starts = (-50, -49.8, -10)
    case = Case([flight(n, NOISE, started=at) for n, at in enumerate(starts)], []).squeezed()
    assert [one.started for one in case.requests] == pytest.approx([0, 0.2, 0.75])
