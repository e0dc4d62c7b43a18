import json
from random import Random

import pytest

from chaos.protocol import schema_problem
from chaos.protocol.written_calls import written_calls
from chaos.standin import harmony, mistral
from chaos.standin.request import Grammar
from chaos.standin.script import Markup, plan
from chaos.standin.tags import TagWriter
from chaos.standin.vocabulary import Vocabulary
from chaos.workloads.toolbox import CLOCK, TRIP
from tests.standin.toy import turn

LISTING = json.dumps([{"type": "function", "function": each} for each in (TRIP, CLOCK)])
TOOLS = turn(f"<tools>\n{LISTING}\n</tools>")
HARMONY = """namespace functions {

// Book a trip.
type book_trip = (_: {
who: {
    // Who it is for, { or "not".
    name: string,
    adult: boolean,
    },
via?: string[],
}) => any;

} // namespace functions<|end|><|start|>assistant"""


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def value(style="json"):
    return {"type": "json_schema", "json_schema": True, "style": style}


def listed(*tags, **more):
    return {"type": "tags_with_separator", "tags": tags, "separator": "", **more}


def sequence(*elements):
    return {"type": "sequence", "elements": elements}


KIMI_CALL = sequence(
    {"type": "regex", "pattern": r"\d+"},
    {"type": "const_string", "value": "<|tool_call_argument_begin|>"},
    value(),
)
# In the shapes that vLLM 0.36.0 gives them for a tool that is not strict.
TAGS = {
    "qwen": tag(
        "<tool_call>\n<function=book_trip>\n", value("qwen_xml"), "\n</function>\n</tool_call>"
    ),
    "glm": listed(tag("<tool_call>book_trip", value("glm_xml"), "</tool_call>")),
    "dsml": tag(
        "<｜DSML｜tool_calls>\n",
        listed(
            tag('<｜DSML｜invoke name="book_trip">\n', value("deepseek_xml"), "</｜DSML｜invoke>\n")
        ),
        "</｜DSML｜tool_calls>",
    ),
    "kimi": listed(
        tag(
            "<|tool_calls_section_begin|>",
            listed(tag("<|tool_call_begin|>functions.book_trip:", KIMI_CALL, "<|tool_call_end|>")),
            "<|tool_calls_section_end|>",
        )
    ),
}


def answers(prompt, grammar=None, **markup):
    scripts = [plan(prompt, grammar, Random(seed), Markup(**markup)) for seed in range(40)]
    return [script.text.decode() for script in scripts]


def calls_in(text):
    written = written_calls([text])
    return written.calls if written else []


@pytest.mark.parametrize("form", TAGS.values(), ids=TAGS)
def test_calls_follow_the_tag_whether_or_not_it_binds_them(form):
    forced = answers(TOOLS, Grammar(structural_tag={"format": form}))
    free = answers(TOOLS, tag_for=lambda _: form)
    assert all(map(calls_in, forced))
    assert 25 < sum(bool(calls_in(text)) for text in free) < 40
    calls = [call for text in forced + free for call in calls_in(text)]
    assert {(call.name, *call.arguments) for call in calls} == {("book_trip", "who", "via")}


def test_kimi_numbers_its_calls_through_the_conversation():
    grammar = Grammar(structural_tag={"format": TAGS["kimi"]})
    texts = answers("</tool_response>" * 3 + TOOLS, grammar)
    assert all("book_trip:3" in text for text in texts)
    assert any("book_trip:4" in text for text in texts)


@pytest.mark.parametrize(
    "form",
    [
        None,
        {},
        listed(),
        {"type": "regex", "pattern": "a+"},
        tag(1, 2, 3),
        tag("", value("new"), ""),
    ],
)
def test_a_tag_that_it_cannot_write_is_left_to_the_bitmask(form):
    assert TagWriter([], Random(0)).write(form) == ("", False)


def test_mistral_keeps_to_its_lark_grammar():
    def under(body, start="body"):
        rules = (
            f'start: {start}\nbody: {body}\nfcalls: <[9]> "get_time" <[21]> %json {{}}\nSAFE_WS:'
        )
        prompt = f"[AVAILABLE_TOOLS]{LISTING}[/AVAILABLE_TOOLS][INST]Go.[/INST]"
        return answers(prompt, Grammar(text=rules), think=mistral.THINK)

    assert all(t.endswith("[/THINK][TOOL_CALLS]get_time[ARGS]{}") for t in under("think? fcalls"))
    assert not any("[TOOL_CALLS]" in text for text in under("think? content"))
    assert set(under("think? content", start='%json {"const": 7}')) == {"7"}


def test_gpt_oss_calls_a_function_that_the_prompt_gives_as_typescript():
    calls = [call for text in answers(HARMONY) for call in calls_in(text)]
    assert len(calls) > 25
    assert not any(schema_problem(TRIP["parameters"], call.arguments) for call in calls)


def test_under_its_grammar_gpt_oss_calls_on_the_usual_channel_and_stops_for_the_result():
    begins = [
        f"<|channel|>{c} to=functions.book_trip json<|message|>" for c in ("final", "commentary")
    ]
    form = {"type": "or", "elements": [tag(begin, value(), ["<|end|>", ""]) for begin in begins]}
    assert all(map(calls_in, answers(HARMONY, Grammar(structural_tag={"format": form}))))
    finals = [f"<|channel|>final {kind}<|message|>" for kind in ("json", "<|constrain|>json")]
    form = {"type": "or", "elements": [tag(begin, value(), "") for begin in finals]}
    assert set(answers(HARMONY, Grammar(structural_tag={"format": form}))) == {finals[1] + "{}"}
    assert harmony.ending_of("<|channel|>final<|message|>a to=b") == []


def test_a_marker_is_one_token_and_no_other_reaches_into_it():
    spellings = [b"}", b"}<", b"<", "<｜tool▁calls▁begin｜>".encode()]
    vocabulary = Vocabulary(dict(enumerate(spellings)), 4, special={3})
    assert list(vocabulary.starts(b"}" + spellings[3])) == [0]
    assert list(vocabulary.starts(b"}<x")) == [1, 0]
    assert next(vocabulary.starts(spellings[3] + b"}")) == 3
