"""The edges and their order, on the fields that vLLM 0.36.0 describes."""

import json
import re
from itertools import islice
from pathlib import Path
from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from chaos.core.request_fields import RequestField
from chaos.protocol import Answer
from chaos.wire import Profile
from chaos.workloads import WORKLOADS
from chaos.workloads.all_edges import all_edges
from chaos.workloads.base import CHAT, COMPLETIONS, RESPONSES, Place
from chaos.workloads.edge_order import Walk, round_of
from chaos.workloads.edges import merged

FIELDS = {CHAT: [], COMPLETIONS: [], RESPONSES: []}
for line in Path(__file__).with_name("fields-0.36.0.jsonl").read_bytes().splitlines():
    path, field = msgspec.json.decode(line, type=tuple[str, RequestField])
    FIELDS[path].append(field)
APIS = frozenset({"chat", "completions", "responses"})
SIZES = {"vocabulary": 4500, "block_size": 48, "template_tokens": 40}
PROFILE = Profile("m", 8192, 20, APIS, request_fields=FIELDS, **SIZES)
SMALL = Profile("m", 512, 5, frozenset({"completions"}))
# The positions that docs/boundary.md gives.
EARLY, EXTREMES, SOON = 1200, 2100, 3000


@pytest.fixture(scope="module")
def edges():
    return all_edges(PROFILE)


def names(some):
    return [edge.name for edge in some]


def boundary(profile=SMALL, **place):
    workload = WORKLOADS["boundary"](profile, {})
    workload.place = Place(**place)
    return workload


def sent(workload, reply=lambda request: Answer()):
    """Requests, as one user sends them."""
    for index in range(10_000):
        session, answer = workload.session(Random(index)), None
        while True:
            try:
                request = session.send(answer)
            except StopIteration:
                break
            answer = reply(request)
            yield request


@pytest.mark.parametrize("seed", range(20))
def test_every_field_and_length_comes_early_with_any_seed(edges, seed):
    order = round_of(edges, seed, 0)
    early, soon = set(names(order[:EARLY])), set(names(order[:SOON]))
    wanted = {(path, field.name) for path, some in FIELDS.items() for field in some}
    unsent = wanted - {(edge.path, edge.field) for edge in order[:EARLY]}
    assert unsent == {(RESPONSES, "store"), (RESPONSES, "background")}
    lists = {f.name for f in FIELDS[COMPLETIONS] if (f.kind, f.holder) == ("integer", "list")}
    series = [f"{name}={{}} items" for name in lists - {"prompt"}]
    for form in (*series, "logit_bias={} entries", "prompt-length={} tokens"):
        assert {form.format(2**power + 1) for power in range(2, 13)} <= early
        assert {form.format(size) for size in (49, 97, 4500)} <= early
        assert {form.format(2**p + step) for p in range(2, 13) for step in (-1, 0)} <= soon
    assert any(edge.parts for edge in order[:EARLY])


@pytest.mark.parametrize("seed", range(3))
def test_every_field_gets_its_extremes_soon_and_not_at_the_end_of_a_series(edges, seed):
    soon = set(names(round_of(edges, seed, 0)[:EXTREMES]))
    forms = {"integer": str(2**70), "number": "NaN", "string": r'"\ud800"', "object": "0.5"}
    plain = [field for field in FIELDS[CHAT] if not (field.holder or field.choices)]
    wanted = {f"{f.name}={forms[f.kind]}" for f in plain if f.kind in forms} & edges.keys()
    assert len(wanted) > 40
    assert wanted | {'regex=""', "choice=[]"} <= soon


def test_a_round_has_every_edge_and_three_have_it_on_every_api(edges):
    rounds = [round_of(edges, 1, number) for number in range(3)]
    assert set(names(rounds[0])) == set(edges)
    everything = {(edge.name, edge.path) for by_api in edges.values() for edge in by_api}
    assert {(edge.name, edge.path) for order in rounds for edge in order} == everything
    assert names(rounds[0]) == names(round_of(edges, 1, 0)) != names(round_of(edges, 2, 0))


def test_workers_share_a_round_out_and_miss_nothing_when_one_joins(edges):
    wanted = names(round_of(edges, 1, 0)[:900])
    walks = [Walk(edges, 1) for _ in range(3)]
    parts = [names(walk.take(rank, 3) for _ in range(300)) for rank, walk in enumerate(walks)]
    assert sorted(name for part in parts for name in part) == sorted(wanted)
    walks = [Walk(edges, 1) for _ in range(3)]
    taken = [walks[0].take(0, 2) for _ in range(100)]
    taken += [walk.take(rank, 3) for rank, walk in enumerate(walks) for _ in range(300)]
    assert set(wanted) <= set(names(taken))


def test_the_walk_goes_on_to_the_next_round():
    few = dict(islice(all_edges(SMALL).items(), 5))
    walk = Walk(few, 1)
    assert names(walk.take(0, 1) for _ in range(10))[5:] == names(round_of(few, 1, 1))


def test_no_edge_multiplies_work_or_names_a_place(edges):
    places = [RequestField(name, "string") for name in ("callback_url", "lora.path", "file")]
    fields = {CHAT: [*places, RequestField("num_beams", "integer")]}
    future = all_edges(replace(PROFILE, features=frozenset({"chat"}), request_fields=fields))
    assert not {field.name for field in places} & {some[0].field for some in future.values()}
    for edge in (edge for some in (*edges.values(), *future.values()) for edge in some):
        body = merged(edge.make())
        prompt, counts = body.get("prompt"), [body.get(key) for key in ("n", "num_beams")]
        is_several = isinstance(prompt, list) and prompt and not isinstance(prompt[0], int)
        assert not is_several or len(prompt) <= 129
        assert all(count <= 129 for count in counts if isinstance(count, int))
        assert -1 not in [body.get(f"{kind}logprobs") for kind in ("", "top_", "prompt_")]
        assert not body.keys() & {"store", "background"}
        assert not re.search(r"://|\"\.{0,2}/|data:", json.dumps(body))


def test_a_full_prompt_lands_on_both_sides_of_the_limit_whatever_the_template_adds(edges):
    for total in (8191, 8192, 8193):
        chat = edges[f"prompt-length={total - 4} tokens of text"][0].make()
        assert 40 + len(chat["messages"][0]["content"].split()) + 4 == total
        assert len(edges[f"prompt-length={total - 4} tokens"][0].make()["prompt"]) + 4 == total


def test_requests_follow_from_the_seed_and_some_are_ordinary():
    one, other = ([r.body for r in islice(sent(boundary(seed=1)), 300)] for _ in range(2))
    assert json.dumps(one) == json.dumps(other)
    assert 3 < sum(not r.invites_refusal for r in islice(sent(boundary()), 300)) < 30


def test_only_a_field_that_the_readers_do_not_know_loosens_the_checks():
    fields = {COMPLETIONS: [RequestField("terse", "boolean"), RequestField("echo", "boolean")]}
    requests = list(islice(sent(boundary(replace(SMALL, request_fields=fields))), 400))
    assert {(r.has_unknown_reply, "terse" in r.body) for r in requests} == {(0, 0), (1, 1)}


def test_an_outage_uses_up_no_edges():
    workload, seen = boundary(), []

    def reply(request):
        seen.append(request.edge)
        if not 20 < len(seen) <= 100:
            return Answer()
        return workload.put_back(request, may_be_down=True) if request.edge else None

    list(islice(sent(workload, reply), 200))
    [lost] = filter(None, seen[20:100])
    assert next(filter(None, seen[100:])) == lost


@pytest.mark.parametrize(("probe", "turns"), [(Answer(), 3), (None, 1)])
def test_edges_that_never_get_a_verdict_do_not_hold_the_others_up(probe, turns):
    workload = boundary()

    def reply(request):
        return workload.put_back(request, may_be_down=True) if request.edge else probe

    seen = [request.edge for request in islice(sent(workload, reply), 1200) if request.edge]
    assert len(set(seen)) > 2
    assert seen.count(seen[0]) == turns


def test_a_pair_waits_for_its_options_to_work_alone():
    def reply(request):
        return None if request.edge == "min_p=0.5" else Answer()

    pairs = [r for r in islice(sent(boundary(), reply), 3000) if "+" in r.edge.partition("=")[0]]
    assert len(pairs) > 100
    assert not any("min_p" in request.body for request in pairs)


@pytest.mark.parametrize(
    ("fatal", "also", "not_these"),
    [
        (["stop_token_ids=65 items"], [], ["stop_token_ids=129 items"]),
        (
            ["stop_token_ids=65 items", "stop_token_ids=129 items"],
            ["stop_token_ids=127 items", "stop_token_ids=257 items"],
            ["stop_token_ids=64 items", "stop_token_ids=[]", "allowed_token_ids=129 items"],
        ),
        (["top_k=3", "top_k=-1", "top_k=null"], ["top_k=5"], ["seed=5"]),
        (
            [f"stop_token_ids={size} items" for size in (129, 257, 127)],
            ["stop_token_ids=129 equal items"],
            ["stop_token_ids=65 items", "stop_token_ids=[5, 6, 7]"],
        ),
        (["echo=true"], ["echo+n=true and 2"], ["n=2", "echo=false"]),
        (["echo+n=true and 2"], [], ["echo=true", "echo+seed=true and 2"]),
        (["echo+n=true and 2", "echo+seed=true and 2"], ["echo+top_k=true and 2"], ["echo=true"]),
    ],
)
def test_more_than_the_fatal_edge_is_set_aside_only_on_a_pattern(fatal, also, not_these):
    workload = boundary(fatal_edges=tuple(fatal))
    assert {*fatal, *also, *not_these} <= set(all_edges(SMALL))
    assert all(map(workload.is_set_aside, fatal + also))
    assert not any(map(workload.is_set_aside, not_these))


def test_responses_owes_no_call_where_the_server_has_no_tool_parser(edges):
    offers = [e for some in edges.values() for e in some if e.field.startswith(("tools", "tool_"))]
    requests = (boundary(PROFILE)._request(Random(0), e) for e in offers if e.path == RESPONSES)
    forced = [one for one in requests if one.body.get("tool_choice") and "tools" in one.body]
    assert forced
    assert all(request.has_unknown_reply for request in forced)
