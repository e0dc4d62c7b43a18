import pytest

from chaos.protocol import ToolCall, schema_problem
from tests.protocol.build import CHAT, DONE, STREAM, chunk, found, read, usage

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [
    {"type": "function", "function": {"name": "loose", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "tight", "parameters": SCHEMA, "strict": True}},
]
REQUIRED = {"tool_choice": "required"}
NAMED = {"tool_choice": {"type": "function", "function": {"name": "tight"}}}


def piece(arguments=None, name=None, call_id=None, index=0):
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}


def call(arguments='{"n": 1}', name="loose", call_id="c1", index=0):
    return piece(arguments, name, call_id, index)


def stream(pieces, body=None, reason="tool_calls", stop_reason=None, **traits):
    events = [chunk(delta={"tool_calls": [each]}) for each in pieces]
    end = chunk(finish=reason, stop_reason=stop_reason)
    return read(CHAT, STREAM | {"tools": TOOLS} | (body or {}), *events, end, DONE, **traits)


def test_parallel_calls_assemble():
    reader = stream(
        [call('{"n"'), call("", "tight", "c2", 1), piece(":1}", "", ""), piece('{"n":2}', index=1)]
    )
    assert found(reader) == []
    assert reader.answer().choices[0].tool_calls == [
        ToolCall("c1", "loose", '{"n":1}'),
        ToolCall("c2", "tight", '{"n":2}'),
    ]


def test_in_tool_call_lasts_until_the_finish():
    events = [chunk("a"), chunk(delta={"tool_calls": [call()]}), chunk(finish="tool_calls")]
    states = [read(CHAT, STREAM, *events[:end], finish=False).in_tool_call for end in (1, 2, 3)]
    assert states == [False, True, False]


BROKEN = [
    ("index-missing", [call(index=None)], {}),
    ("index-skipped", [call(index=1)], {}),
    ("index-reused", [call(), call(call_id="c2")], REQUIRED),
    ("id-repeated", [call("{"), call("}")], {}),
    ("name-repeated", [call("{"), piece("}", "loose")], {}),
    ("id-missing", [call(call_id=None)], {}),
    ("name-missing", [call(name=None)], REQUIRED),
    ("duplicate-id", [call(), call(index=1)], {}),
    ("finish-without-calls", [], REQUIRED),
    ("call-despite-none", [call()], {"tool_choice": "none"}),
    ("parallel-calls", [call(), call(call_id="c2", index=1)], {"parallel_tool_calls": False}),
    ("unknown-name", [call(name="other")], REQUIRED),
    ("wrong-name", [call()], NAMED),
    ("arguments-not-json", [call('{"n": 1')], REQUIRED),
    ("arguments-not-json", [call('{"n": NaN}')], REQUIRED),
    ("arguments-empty", [call("")], REQUIRED),
    ("arguments-break-schema", [call("{}", "tight")], NAMED),
    ("arguments-break-schema-under-auto", [call("{}", "tight")], {}),
]


@pytest.mark.parametrize(("detail", "pieces", "body"), BROKEN, ids=[case[0] for case in BROKEN])
def test_one_cause_is_one_violation(detail, pieces, body):
    assert found(stream(pieces, body)) == [f"tool-calls/{detail}"]


def test_forced_call_is_owed_unless_cut_short():
    assert found(stream([], REQUIRED, "stop")) == ["tool-calls/forced-call-missing"]
    assert found(stream([], REQUIRED, "length")) == []
    assert found(stream([], {}, "stop")) == []


@pytest.mark.parametrize(
    ("reasoning", "content", "body", "details"),
    [
        ("Let me see.", "It is noon.", {}, ["forced-call-missing"]),
        (None, "It is noon.", {"include_reasoning": False}, ["forced-call-missing"]),
        ('[{"name": "loose", "parameters": {}}]', None, {}, ["forced-call-in-reasoning"]),
        ('I could send {"n": 1}', "\n\n", {}, []),
        (None, None, {"include_reasoning": False}, []),
    ],
)
def test_a_model_may_stop_in_its_reasoning_but_owes_the_call_after_it(
    reasoning, content, body, details
):
    event = chunk(finish="stop", delta={"reasoning": reasoning, "content": content})
    reader = read(CHAT, STREAM | {"tools": TOOLS} | REQUIRED | body, event, DONE)
    assert found(reader) == [f"tool-calls/{detail}" for detail in details]


def test_only_a_well_formed_model_answers_for_its_calls_under_auto():
    for pieces, detail in [
        ([call("{oops")], "arguments-not-json-under-auto"),
        ([call(name="other")], "unknown-name"),
    ]:
        assert found(stream(pieces)) == []
        assert found(stream(pieces, well_formed_tool_calls=True)) == [f"tool-calls/{detail}"]


def test_schema_binds_only_under_enforced_strict():
    assert found(stream([call('"text"')], REQUIRED)) == []
    assert found(stream([call("1" * 5000)], REQUIRED)) == []
    assert found(stream([call("{}", "tight")], REQUIRED, strict_tools=False)) == []


def test_only_the_last_call_may_be_cut():
    cut = call('{"n', "tight")
    assert found(stream([cut], REQUIRED, "length")) == []
    assert found(stream([cut], REQUIRED | {"stop": '"'}, stop_reason='"')) == []
    both = stream([cut, call("{", call_id="c2", index=1)], REQUIRED, "length")
    assert found(both) == ["tool-calls/arguments-not-json"]


def test_plain_body_has_calls_without_indexes():
    message = {"tool_calls": [call(index=None), call("{}", "tight", "c2", None)]}
    body = usage(9) | {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}
    reader = read(CHAT, {"tools": TOOLS} | REQUIRED, body)
    assert found(reader) == ["tool-calls/arguments-break-schema"]
    assert len(reader.answer().choices[0].tool_calls) == 2


def test_schema_problem_names_the_place():
    assert schema_problem(SCHEMA, {"n": 1}) is None
    assert schema_problem(SCHEMA, {"n": "x"}) == "$.n: 'x' is not of type 'integer'"
    assert schema_problem({"$ref": "#/$defs/a", "$defs": {"a": SCHEMA}}, {}) is not None


@pytest.mark.parametrize(
    "schema",
    [None, 7, {"type": "dict"}, {"pattern": "("}, {"$ref": "#"}, {"enum": "abc"}, {"$schema": []}],
)
def test_unusable_schema_blames_nobody(schema):
    assert schema_problem(schema, "x") is None


def test_references_are_never_fetched(tmp_path):
    elsewhere = tmp_path / "schema.json"
    elsewhere.write_text('{"type": "integer"}')
    assert schema_problem({"$ref": elsewhere.as_uri()}, "x") is None


def test_an_id_that_the_model_writes_is_not_the_servers():
    twice = [call(call_id="functions.loose:0", index=index) for index in (0, 1)]
    assert found(stream(twice)) == []
    assert found(stream([call(name=None, call_id=None)])) == []
