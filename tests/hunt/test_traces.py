from random import Random

import pytest

from chaos.hunt.traces import Sizes, TraceMaker
from chaos.scenario import FaultChoice
from chaos.wire import Profile
from chaos.workloads import option_mix

PROFILE = Profile("m", 512, 20, frozenset(option_mix.FEATURES))
SIZES = Sizes(block=16, cache=640, step=64, batch=8)


@pytest.fixture
def one_moment(monkeypatch):
    monkeypatch.setattr("chaos.hunt.traces._SECOND_MOMENT_SHARE", 0)


def traces(sizes=SIZES, profile=PROFILE, seed=1, count=300):
    maker = TraceMaker(Random(seed), profile, sizes, [FaultChoice("sleep")])
    return [maker.new() for _ in range(count)]


def length(send):
    return len(send.request.body["prompt"])


@pytest.mark.parametrize(
    ("sizes", "context"),
    [(SIZES, 512), (Sizes(0, 0, 0, 0), 131_072), (Sizes(528, 1056, 8, 1), 64)],
)
def test_every_request_fits_and_waits_only_for_an_earlier_one(sizes, context):
    for trace in traces(sizes, Profile("m", context, 20, PROFILE.features)):
        for place, send in enumerate(trace.sends):
            body = send.request.body
            assert 0 < length(send) < length(send) + body["max_tokens"] <= context
            assert body.get("min_tokens", 0) <= body["max_tokens"]
            assert send.after is None or send.after[0] < place


def test_traces_follow_from_the_seed():
    assert traces(count=20) == traces(count=20) != traces(seed=2, count=20)


@pytest.mark.usefixtures("one_moment")
def test_some_traces_just_fit_the_cache_and_then_outgrow_it():
    def blocks(trace, grown):
        at_once = [send for send in trace.sends if not send.after]
        tokens = (length(one) + grown(one) for one in at_once)
        return sum(-(-count // SIZES.block) for count in tokens)

    room = SIZES.cache // SIZES.block - 1
    full = [trace for trace in traces() if trace.sends[0].lead]
    assert all(room - 8 < blocks(trace, lambda send: send.lead) <= room for trace in full)
    outgrown = [t for t in full if blocks(t, lambda send: send.request.body["max_tokens"]) > room]
    assert len(outgrown) > len(full) / 2 > 10


@pytest.mark.usefixtures("one_moment")
def test_disconnects_arrivals_and_actions_are_aimed_at_the_moment():
    every = traces()
    drops = [(t, s) for t in every for s in t.sends if s.disconnect and s.disconnect.token]
    assert len(drops) > 50
    assert all(abs(s.disconnect.token - s.lead - t.aim) <= 1 for t, s in drops)
    assert any(send.after for trace in every for send in trace.sends)
    assert {trace.action[1].name for trace in every if trace.action} == {"sleep"}
