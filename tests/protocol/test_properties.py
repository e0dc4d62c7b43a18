"""No bytes and no request make a reader raise, and no split changes what it reports."""

import json
import math
import re
from itertools import pairwise

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from chaos.protocol import CHECKS, Limits, Traits, open_reader, parse_error
from tests.protocol.build import CHAT, COMPLETIONS, RESPONSES, observed
from tests.protocol.recorded import RECORDED

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow],
)

ODD_VALUES = [None, True, 0, -1, 2, 0.5, 2**70, 10**400, math.nan, math.inf, "", "x", "\ud800"]
ODD_VALUES += [[], [None], [[1]], {}, {"function": []}, [{"function": {"name": []}}], "error"]
FIELDS = """n max_tokens max_completion_tokens max_output_tokens stream stream_options logprobs
    top_logprobs logprob_token_ids echo prompt prompt_embeds tools tool_choice parallel_tool_calls
    stop include include_reasoning use_beam_search ignore_eos background"""
SCRAPS = [b"data:", b"event: error", b"error:", b"\n", b"\n\n", b"\r", b"\r\n", b":", b" ", b"\\"]
SCRAPS += [b"[DONE]", b"\xef\xbb\xbf", b"\xff", b'"', b"{", b"}", b"[" * 600, b"NaN", b"9" * 5000]

recorded = st.sampled_from(sorted(RECORDED)).map(RECORDED.get)
places = st.integers(0, 2**16)
cuts = st.lists(places, max_size=20)
odd = st.sampled_from(ODD_VALUES)
scraps = st.sampled_from(SCRAPS) | st.binary(max_size=8)
limits = st.sampled_from(
    [Limits(), Limits(event_bytes=400), Limits(stream_bytes=1500), Limits(answer_bytes=1500)]
)


def outcome(path, body, pieces, limit):
    reader = open_reader(path, body, Traits(well_formed_tool_calls=True, limits=limit))
    for piece in pieces:
        reader.feed(piece, 0.0)
    before = repr(observed(reader))
    reader.finish()
    kinds = [(violation.check, violation.detail) for violation in reader.violations]
    assert len(kinds) == len(set(kinds))
    for violation in reader.violations:
        assert violation.check in CHECKS
        assert re.fullmatch("[a-z]+(-[a-z]+|8)*", violation.detail)
        assert len(violation.evidence.encode()) <= 1024
    after = observed(reader)
    assert msgspec.msgpack.encode(after)
    return before, after


def assert_split_is_harmless(path, body, data, at, limit=None):
    limit = limit or Limits()
    whole = outcome(path, body, [data], limit)
    edges = sorted([0, len(data), *(place % (len(data) + 1) for place in at)])
    assert outcome(path, body, [data[a:b] for a, b in pairwise(edges)], limit) == whole
    assert outcome(path, body, re.split(rb"(?<=\n\n)", data), limit) == whole


@seeded
@given(recorded, st.sampled_from([b"\n", b"\r\n", b"\r"]), cuts, limits)
def test_recorded_responses(case, newline, at, limit):
    path, body, data = case
    assert_split_is_harmless(path, body, data.replace(b"\n", newline), at, limit)


@seeded
@given(recorded, st.lists(st.tuples(places, st.integers(0, 300), scraps), max_size=4), cuts, limits)
def test_damaged_bytes(case, edits, at, limit):
    path, body, data = case
    for place, length, scrap in edits:
        start = place % (len(data) + 1)
        data = data[:start] + scrap + data[start + length :]
    assert_split_is_harmless(path, body, data, at, limit)


def slots(value):
    """Each (container, key) in a JSON value."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from slots(value[key])


def replace_one(value, place, replacement):
    everywhere = list(slots(value))
    container, key = everywhere[place % len(everywhere)]
    container[key] = replacement
    return value


@seeded
@given(recorded, places, places, odd, cuts)
def test_odd_value_anywhere_in_a_response(case, line, place, value, at):
    path, body, data = case
    events = re.findall(rb"(?m)^(?:data: )?(\{.*)$", data)
    event = events[line % len(events)]
    changed = json.dumps(replace_one(json.loads(event), place, value)).encode()
    assert_split_is_harmless(path, body, data.replace(event, changed), at)


@seeded
@given(recorded, places, odd, st.dictionaries(st.sampled_from(FIELDS.split()), odd, max_size=4))
def test_odd_values_in_the_request(case, place, value, fields):
    path, body, data = case
    body = replace_one(json.loads(json.dumps(body)), place, value) | fields
    assert_split_is_harmless(path, body, data, [])


@seeded
@given(
    st.sampled_from([CHAT, COMPLETIONS, RESPONSES, "/other"]),
    st.booleans(),
    st.lists(scraps, max_size=20).map(b"".join),
    cuts,
    limits,
)
def test_garbage(path, stream, data, at, limit):
    assert_split_is_harmless(path, {"stream": stream}, data, at, limit)
    assert len(parse_error(500, data).message.encode()) <= 1024
