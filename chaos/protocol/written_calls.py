"""The tool calls that an answer's raw tokens spell, to hold the server's parser against.

Only a flawless answer is read: text, then nothing but whole calls in one known form. Anything else
may be the model's mistake, of which a parser can make what it likes.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from chaos.protocol.model import ToolCall
from chaos.protocol.request import mapping
from chaos.protocol.schema import schema_problem
from chaos.protocol.violations import quote

MAX_CHARACTERS = 100_000
_NAME = r"(?P<name>[\w.-]{1,200})(?![\w.-])"
_BODY = r"(?P<body>.*?)"
_END_OF_REASONING = re.compile(r"</think>|\[/THINK\]")
_SPECIAL_TOKEN = re.compile(r"<[^<>\s]{1,40}>")
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_MARKUP = re.compile(r"<[/|｜\w]|\[[/A-Z]{4}")


class WrittenCall(NamedTuple):
    name: str
    arguments: dict[str, Any]
    # In the XML forms each value is text, and only the tool's schema gives its type.
    is_untyped: bool = False


class Written(NamedTuple):
    calls: list[WrittenCall]
    # A model of any family may slip into this form, which the server's parser need not know.
    is_generic: bool
    # Otherwise the prompt may have opened a reasoning block that the calls are still in.
    follows_reasoning: bool


def _object(text: str) -> dict[str, Any]:
    value = json.loads(text, object_pairs_hook=_unique, parse_constant=int)
    if not isinstance(value, dict):
        raise ValueError("no object")
    return value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return dict(pairs)


def _named_json(call: re.Match[str]) -> WrittenCall:
    return WrittenCall(call["name"], _object(call["body"]))


def _envelope(key: str, call: re.Match[str]) -> WrittenCall:
    body = _object(call["body"])
    name, arguments = body.get("name"), body.get(key)
    if len(body) != 2 or not isinstance(name, str) or not isinstance(arguments, dict):
        raise ValueError("no call")
    return WrittenCall(name, arguments)


def _xml(argument: str, call: re.Match[str]) -> WrittenCall:
    found = _each(re.compile(argument, re.DOTALL), call["body"])
    if any(_MARKUP.search(one["value"]) for one in found):
        raise ValueError("a value holds markup")
    # DeepSeek says which values are text, and has to be right about it.
    if found and "is_text" in found[0].groupdict():
        values = [m["value"] if m["is_text"] == "true" else json.loads(m["value"]) for m in found]
        keys = [one["key"] for one in found]
        return WrittenCall(call["name"], _unique(list(zip(keys, values, strict=True))))
    return WrittenCall(call["name"], _unique([(m["key"], m["value"]) for m in found]), True)


def _each(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """The matches that make up all of `text`, but for white space."""
    found, rest = [], text.strip()
    while rest:
        if not (match := pattern.match(rest)):
            raise ValueError("something else is in between")
        found.append(match)
        rest = rest[match.end() :].lstrip()
    return found


class _Form(NamedTuple):
    # Where the calls start. All three are regular expressions.
    start: str
    call: str
    read: Callable[[re.Match[str]], WrittenCall]
    end: str = ""
    is_generic: bool = False


_DEEPSEEK = "<｜tool▁{}｜>".format
_FORMS = (
    _Form(
        "(?=<tool_call>)",
        f"<tool_call>{_BODY}</tool_call>",
        partial(_envelope, "arguments"),
        is_generic=True,
    ),
    # Llama
    _Form(
        r"\A(?:<\|python_tag\|>)?(?=\{)", "(?P<body>.+)", partial(_envelope, "parameters"), "", True
    ),
    # Qwen3
    _Form(
        "(?=<tool_call>)",
        rf"<tool_call>\s*<function={_NAME}>{_BODY}</function>\s*</tool_call>",
        partial(_xml, r"<parameter=(?P<key>[\w.-]+)>\n?(?P<value>.*?)\n?</parameter>"),
    ),
    # GLM
    _Form(
        "(?=<tool_call>)",
        f"<tool_call>{_NAME}{_BODY}</tool_call>",
        partial(
            _xml, r"<arg_key>(?P<key>[\w.-]+)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>"
        ),
    ),
    *(
        _Form(
            _DEEPSEEK("calls▁begin"),
            _DEEPSEEK("call▁begin") + call.format(_DEEPSEEK("sep")) + _DEEPSEEK("call▁end"),
            _named_json,
            _DEEPSEEK("calls▁end"),
        )
        for call in (
            r"(?P<name>[\w.-]+){}(?P<body>.*?)",
            r"function{}(?P<name>[\w.-]+)\n```json\n(?P<body>.*?)\n```",
        )
    ),
    _Form(
        "<｜DSML｜(?:function_|tool_| )calls>",
        f'<｜DSML｜ ?invoke name="{_NAME}">{_BODY}</｜DSML｜ ?invoke>',
        partial(
            _xml,
            r'<｜DSML｜ ?parameter name="(?P<key>[\w.-]+)" string="(?P<is_text>true|false)">'
            "(?P<value>.*?)</｜DSML｜ ?parameter>",
        ),
        "</｜DSML｜(?:function_|tool_| )calls>",
    ),
    # Kimi
    _Form(
        r"<\|tool_calls_section_begin\|>",
        rf"<\|tool_call_begin\|>\s*functions\.{_NAME}:\d+\s*<\|tool_call_argument_begin\|>"
        rf"{_BODY}<\|tool_call_end\|>",
        _named_json,
        r"<\|tool_calls_section_end\|>",
    ),
    # Mistral
    _Form(
        r"(?=\[TOOL_CALLS\])",
        rf"\[TOOL_CALLS\]{_NAME}\[ARGS\]{_BODY}(?=\[TOOL_CALLS\]|\Z)",
        _named_json,
    ),
    # gpt-oss
    _Form(
        r"\A(?:<\|channel\|>analysis<\|message\|>(?:(?!<\|).)*<\|end\|><\|start\|>assistant)?"
        r"(?=<\|channel\|>commentary to=| ?to=functions)",
        rf"(?P<first><\|channel\|>commentary )?to=functions\.{_NAME}"
        rf"(?(first)|<\|channel\|>commentary) (?:<\|constrain\|>)?json<\|message\|>"
        rf"{_BODY}<\|call\|>",
        _named_json,
    ),
)


def written_calls(tokens: Sequence[str]) -> Written | None:
    """None unless the answer ends in calls, and has no flaw."""
    texts = ["".join(tokens)]
    if len(texts[0]) > MAX_CHARACTERS:
        return None
    if tokens and _SPECIAL_TOKEN.fullmatch(tokens[-1]):  # It may be the end of text.
        texts.append("".join(tokens[:-1]))
    for text in texts:
        *thoughts, answer = _END_OF_REASONING.split(_BYTE_TOKEN.sub(_character, text))
        # Some parsers take a call in the reasoning for its end, and some do not.
        drafts = any(re.search(form.start, thought) for thought in thoughts for form in _FORMS)
        if drafts or len(thoughts) > 1:
            return None
        has_thought = bool(thoughts) or "<|end|>" in answer
        for form in _FORMS:
            try:
                return Written(_read(form, answer.strip()), form.is_generic, has_thought)
            except (ValueError, RecursionError):
                continue
    return None


def _character(byte: re.Match[str]) -> str:
    return bytes.fromhex(byte[1]).decode(errors="replace")


def _read(form: _Form, answer: str) -> list[WrittenCall]:
    start = re.search(form.start, answer, re.DOTALL)
    end = re.search(form.end + r"\Z", answer) if start else None
    if not (start and end) or _MARKUP.search(answer, 0, start.start()):
        raise ValueError("not this form")
    calls = _each(re.compile(form.call, re.DOTALL), answer[start.end() : end.start()])
    if not calls:
        raise ValueError("no call")
    return [form.read(call) for call in calls]


def differences(
    written: Sequence[WrittenCall], calls: Sequence[ToolCall], schemas: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """A detail and a sentence for what the parser changed."""
    names, parsed = [call.name for call in written], [call.name for call in calls]
    if names != parsed:
        more = len(parsed) - len(names)
        detail = "call-lost" if more < 0 else "call-added" if more else "name-changed"
        yield detail, f"The tokens spell calls to {names}, but the answer has {parsed}."
        return
    for one, call in zip(written, calls, strict=True):
        meant = _fitting_arguments(one, mapping(schemas.get(one.name)))
        try:
            is_kept = meant is None or _agree(meant, json.loads(call.arguments))
        except (ValueError, RecursionError):
            is_kept = False
        if not is_kept:
            spelled = quote(json.dumps(meant, ensure_ascii=False), tail=50)
            given = quote(call.arguments, tail=50)
            sentence = f"The tokens give {quote(call.name)} the arguments {spelled}, not {given}."
            yield "arguments-changed", sentence


def _fitting_arguments(call: WrittenCall, schema: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if they break the schema, since parsers then convert or drop values to help."""
    arguments, properties = call.arguments, mapping(schema.get("properties"))
    if not arguments.keys() <= properties.keys():
        return None
    if call.is_untyped:
        arguments = {
            key: _json_or_text(text) if schema_problem(properties[key], text) else text
            for key, text in arguments.items()
        }
    return None if schema_problem(schema, arguments) else arguments


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=int)
    except (ValueError, RecursionError):
        return text


def _agree(written: Any, parsed: Any) -> bool:
    if isinstance(written, dict) and isinstance(parsed, dict):
        is_spelled = all(key.isascii() for key in (*written, *parsed))
        return not is_spelled or (
            written.keys() == parsed.keys() and all(_agree(written[k], parsed[k]) for k in written)
        )
    if isinstance(written, list) and isinstance(parsed, list):
        return len(written) == len(parsed) and all(map(_agree, written, parsed))
    if isinstance(written, str) and isinstance(parsed, str):
        # Logprobs spell white space and split characters in their own ways.
        is_spelled = written.isascii() and parsed.isascii()
        return not is_spelled or "".join(written.split()) == "".join(parsed.split())
    if isinstance(written, str):  # Where a schema allows both, "null" may stand for null.
        return bool(_json_or_text(written.strip().lower()) == parsed) or not written.strip()
    return bool(written == parsed)
