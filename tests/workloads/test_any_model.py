"""What a weak or wayward model says must lead to no invalid request and no finding."""

import json
import re
from contextlib import suppress
from random import Random

import pytest

from chaos.protocol import Answer, Choice, ToolCall, Usage
from chaos.wire import Profile
from chaos.workloads import WORKLOADS, Request
from chaos.workloads.base import CHAT
from chaos.workloads.comparison import differences
from chaos.workloads.constraints import Constraint
from chaos.workloads.contamination import contamination
from chaos.workloads.markers import markers_in, new_marker
from tests.workloads.driver import EVERYTHING

ALL = frozenset({*EVERYTHING, "logprobs"})
PLAIN = ALL - {"reasoning", "unparsed-reasoning"}
VALID = ["tools", "responses", "sampling", "structured", "pressure", "twins"]
USAGE = Usage(100, 10)


def session(name, seed, features=PLAIN, context=8192):
    return WORKLOADS[name](Profile("m", context, 20, features), {}).session(Random(seed))


def firsts(name, count=300, **profile):
    return [next(session(name, seed, **profile)) for seed in range(count)]


def second_turns(reply, usage=USAGE, name="tools"):
    turns = []
    for seed in range(40):
        talk = session(name, seed)
        if tools := next(talk).body.get("tools"):
            choice = reply(tools[0].get("function", tools[0])["name"])
            with suppress(StopIteration):
                turns.append(talk.send(Answer([choice], usage)))
    return turns


def calling(arguments, name=None, id="a", reason="tool_calls"):
    return lambda known: Choice("", "", [ToolCall(id, name or known, arguments)], reason)


@pytest.mark.parametrize("name", VALID)
def test_requests_follow_from_the_seed(name):
    one, other = ([json.dumps(r.body) for r in firsts(name, 30)] for _ in range(2))
    assert one == other
    assert len(set(one)) > 25


@pytest.mark.parametrize("name", VALID)
def test_every_text_prompt_carries_a_marker(name):
    # Neither token ids nor one word alone, which is sent to learn its tokens.
    texts = [
        r.body
        for r in firsts(name, 100)
        if not re.match(r"\[+\d|\w+$", str(r.body.get("prompt", "")))
    ]
    assert all(markers_in(json.dumps(body)) for body in texts)


@pytest.mark.parametrize("name", VALID)
@pytest.mark.parametrize("context", [512, 2048, 131_072])
def test_a_reasoning_models_budget_leaves_room_for_the_prompt(name, context):
    for request in firsts(name, 40, features=ALL, context=context):
        body = request.body
        prompt = body.get("messages") or body.get("input") or body["prompt"]
        prompt = prompt[0] if "prompt" in body and isinstance(prompt, list) else prompt
        tokens = len(str(prompt).split()) + len(json.dumps(body.get("tools", ""))) // 2 + 60
        assert tokens + (body.get("max_tokens") or body["max_output_tokens"]) <= context


def test_a_reasoning_model_has_room_to_think_before_its_call():
    budgets = [
        max(r.body["max_tokens"] for r in firsts("tools", 9, features=f)) for f in (PLAIN, ALL)
    ]
    assert budgets == [256, 4096]


@pytest.mark.parametrize("name", ["chat", "tools", "responses", "structured", "twins", "sampling"])
def test_a_reasoning_model_can_mostly_finish_thinking(name):
    bodies = [r.body for r in firsts(name, 100, features=ALL, context=32_768)]
    budgets = [b.get("max_tokens") or b["max_output_tokens"] for b in bodies if "prompt" not in b]
    assert sum(budget > 4096 for budget in budgets) > len(budgets) / 3
    unending = [b for b in bodies if "ignore_eos" in b or ("prompt" in b and name != "structured")]
    assert all(body["max_tokens"] <= 160 for body in unending)


@pytest.mark.parametrize("name", ["tools", "responses"])
def test_only_a_sound_call_is_sent_back(name):
    assert second_turns(calling('{"a": 1}'), name=name)
    for broken in ('{"a": ', "[]", "", '{"a": NaN}', '{"a": "\\ud800"}'):
        assert not second_turns(calling(broken), name=name)
    assert not second_turns(calling("{}", name="invented"), name=name)
    assert not second_turns(calling("{}", id=""), name=name)
    assert not second_turns(calling("{}"), Usage(8000, 10), name=name)


def test_a_model_that_declines_is_asked_again():
    turns = second_turns(lambda _: Choice("I would rather not.", finish_reason="stop"))
    roles = {tuple(message["role"] for message in turn.body["messages"][-3:]) for turn in turns}
    assert roles == {("user", "assistant", "user")}
    assert not second_turns(lambda _: Choice(" ", finish_reason="stop"))


@pytest.mark.parametrize(("id", "count"), [("call-1", 1), ("functions.{}:0", 0)])
def test_an_id_that_the_model_wrote_may_come_again(id, count):
    turn = second_turns(lambda name: calling("{}", id=id.format(name))(name))[0]
    [made] = turn.body["messages"][-2]["tool_calls"]
    again = calling("{}", id=made["id"])(made["function"]["name"])
    assert len(list(turn.verify(Answer([again])))) == count


def test_tools_cover_every_mode():
    bodies = [request.body for request in firsts("tools")]
    modes = {b["tool_choice"] if isinstance(b["tool_choice"], str) else "named" for b in bodies}
    assert modes == {"auto", "required", "named", "none"}
    assert {"n", "logprobs", "parallel_tool_calls"} <= {key for body in bodies for key in body}
    unenforced = firsts("tools", features=PLAIN - {"strict-auto"})
    strict = {str(r.body["tool_choice"]) for r in unenforced if '"strict"' in json.dumps(r.body)}
    assert "required" in strict
    assert "auto" not in strict


def test_sampling_sends_only_the_options_that_the_server_took():
    keys = {k for r in firsts("sampling", features=frozenset({"chat", "seed"})) for k in r.body}
    assert keys == {
        *("messages", "max_tokens", "temperature", "seed", "stop", "stream", "stream_options")
    }


def test_sampling_scores_prompts_of_one_token_and_long_ones_that_fit():
    profile = Profile("m", 1024, features=ALL)
    bodies = [next(WORKLOADS["sampling"](profile, {}).session(Random(n))).body for n in range(300)]
    scored = [len(body["prompt"]) for body in bodies if body.get("echo") and body["max_tokens"] < 8]
    assert scored.count(1) > 5
    assert 128 < max(scored) <= 256


def test_only_an_answer_that_ended_by_itself_must_fit():
    verify = next(session("structured", 0)).verify
    assert list(verify(Answer([Choice("?", finish_reason="stop")])))
    assert not list(verify(Answer([Choice("?", finish_reason="length")])))
    assert not list(verify(Answer([Choice("", "I wonder", finish_reason="stop")])))


@pytest.mark.parametrize(
    ("constraint", "answer"),
    [(Constraint("json-object"), '{"a": 1}'), (Constraint("regex", "v[0-9]"), "v2")],
)
def test_an_answer_does_not_belong_in_the_reasoning(constraint, answer):
    profile = Profile("m", features=ALL)
    request = Request(CHAT, constraint.fields(profile))
    verify = WORKLOADS["structured"](profile, {}).check_for(request, [])

    def details(text, reasoning, reason="stop"):
        return [v.detail for v in verify(Answer([Choice(text, reasoning, finish_reason=reason)]))]

    assert details("", answer) == ["answer-in-reasoning"]
    assert details(answer, answer) == details("", answer, "length") == []
    assert details("", f"Maybe {answer}") == []


def test_parts_and_token_ids_keep_to_what_the_server_took():
    def sent(features):
        return json.dumps([request.body for request in firsts("responses", 50, features=features)])

    assert "input_text" in sent(PLAIN)
    assert "input_text" not in sent(PLAIN - {"responses-parts"})
    profile = Profile("m", features=PLAIN, token_ids=250)
    bodies = [next(WORKLOADS["sampling"](profile, {}).session(Random(n))).body for n in range(200)]
    lists = ("logit_bias", "allowed_token_ids", "stop_token_ids")
    assert 240 < max(int(i) for body in bodies for key in lists for i in body.get(key, ())) < 250


@pytest.mark.parametrize(
    ("features", "field"),
    [({"guided-fields"}, "guided_regex"), (ALL, "structured_outputs")],
)
def test_constraints_use_the_fields_that_the_server_reads(features, field):
    profile = Profile("m", features=frozenset(features))
    assert list(Constraint("regex", "a").fields(profile)) == [field]


def test_a_models_own_marker_is_no_contamination_whole_or_garbled():
    own, other = new_marker(Random(1)), new_marker(Random(2))
    sent = json.dumps({"prompt": own}).encode()
    assert contamination(Answer([Choice(f"{own} {own[:-1]}x {other[:-1]}")]), sent) == []
    [found] = contamination(Answer([Choice(own), Choice(tokens=[other[:9], other[9:]])]), sent)
    assert (found.detail, other in found.evidence) == ("marker-in-logprobs", True)


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        (Choice("a b<"), Choice("a b"), "text-end-lost"),
        (Choice("a b"), Choice("b"), "text-start-lost"),
        (Choice("a b"), Choice("x a b"), "text-start-added"),
        (Choice("a b"), Choice("a c"), "text-changed"),
        (Choice("a", "why"), Choice("a"), "reasoning-lost"),
        (calling("{}")("f"), Choice(), "call-lost"),
        (calling("{}")("f"), calling("{}")("g"), "call-name"),
        (calling('{"a": 1}')("f"), calling('{"a": 2}')("f"), "call-arguments"),
        (
            Choice("a", finish_reason="stop"),
            Choice("a", finish_reason="tool_calls"),
            "finish-reason",
        ),
        (Choice("a\n"), Choice("a"), None),
        (calling('{"é": 1}')("f"), calling('{"\\u00e9":1}', id="b")("f"), None),
        (calling('{"a', reason="length")("f"), Choice("<tool", finish_reason="length"), None),
    ],
)
def test_a_difference_between_twins_is_named(first, second, name):
    found = differences(Answer([first]), Answer([second]), parsed=True)
    assert next(found, [None])[0] == name


@pytest.mark.parametrize(("body", "count"), [({"stop": ["e t"]}, 0), ({}, 1)])
def test_twins_whose_reasoning_a_stop_string_ended_may_differ(body, count):
    twins = WORKLOADS["twins"](Profile("m", features=ALL, deterministic=True), {})
    whole, streamed = Answer([Choice("<think>On")]), Answer([Choice("", "On")])
    assert len(list(twins._compare("stream", {"messages": [], **body}, whole, streamed))) == count


def test_sampling_also_scores_the_lengths_between_and_few_choices():
    profile = Profile("m", 4096, features=ALL)
    bodies = [next(WORKLOADS["sampling"](profile, {}).session(Random(n))).body for n in range(600)]
    scored = [body for body in bodies if body.get("echo") and body["max_tokens"] in (1, 6)]
    assert any(100 < len(body["prompt"]) < 400 for body in scored if "stop" not in body)
    assert {body.get("n") for body in scored} >= {2, 3, 8}


@pytest.mark.parametrize(
    ("text", "reasoning", "said"),
    [
        ("A river.", "", "goes past"),
        ("A river.", "Hm", None),
        ("One part\nAnother\nA third, which the parser has joined to the others", "Hm", None),
        ("A river. It goes on and on past the only stop that it has", "Hm", "goes on long"),
        ("A river. It goes on and on past the only stop that it has", "", "goes on long"),
    ],
)
def test_an_answer_with_reasoning_must_stop_too(text, reasoning, said):
    check = WORKLOADS["sampling"](Profile("m", 1024), {}).check_for(
        Request(CHAT, {"stop": [".", "\n"]}), []
    )
    found = [one.evidence for one in check(Answer([Choice(text, reasoning)]))]
    assert [said in evidence for evidence in found] == [True] * bool(said)
