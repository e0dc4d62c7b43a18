"""How two answers to one request differ, named closely enough to tell defects apart."""

import json
from collections.abc import Iterator

from chaos.protocol import Answer, Choice, ToolCall

Difference = tuple[str, object, object]


def structural_differences(first: Answer, second: Answer) -> Iterator[Difference]:
    """What holds for any model. The readers have already checked each answer's own shape."""
    if first.usage and second.usage and first.usage.prompt_tokens != second.usage.prompt_tokens:
        yield "prompt-tokens", first.usage.prompt_tokens, second.usage.prompt_tokens


def have_same_tokens(first: Answer, second: Answer) -> bool:
    """Then only the detokenizer and the parsers can have made them differ."""
    ids, others = ([choice.token_ids for choice in answer.choices] for answer in (first, second))
    return ids == others and all(ids)


def differences(first: Answer, second: Answer, parsed: bool) -> Iterator[Difference]:
    """`parsed` says that a tool or reasoning parser stood between the tokens and the answer."""
    for one, other in zip(first.choices, second.choices, strict=False):
        if {one.finish_reason, other.finish_reason} & {"abort"}:
            return
        yield from _of_choices(one, other, parsed or bool(one.reasoning or other.reasoning))
    if first.usage and second.usage and first.usage != second.usage:
        yield "usage", first.usage, second.usage


def _of_choices(one: Choice, other: Choice, parsed: bool) -> Iterator[Difference]:
    reasons = one.finish_reason, other.finish_reason
    # Parsers may treat unfinished markup as text, or as the start of what it opens.
    if parsed and "length" in reasons:
        return
    if how := _how_calls_differ(one.tool_calls, other.tool_calls):
        yield how, one.tool_calls, other.tool_calls
    for part, texts in (
        ("reasoning", (one.reasoning, other.reasoning)),
        ("text", (one.text, other.text)),
    ):
        # They also differ in the white space that they keep around their markup.
        a, b = (" ".join(text.split()) if parsed else text for text in texts)
        if a != b:
            yield f"{part}-{_how_text_differs(a, b)}", *_from_the_difference(a, b)
    if reasons[0] != reasons[1]:
        yield "finish-reason", *reasons


def _how_text_differs(first: str, second: str) -> str:
    if not (first and second):
        return "lost" if first else "added"
    short, long = sorted((first, second), key=len)
    change = "lost" if long is first else "added"
    if long.startswith(short):
        return f"end-{change}"
    return f"start-{change}" if long.endswith(short) else "changed"


def _from_the_difference(first: str, second: str) -> tuple[str, str]:
    pairs = enumerate(zip(first, second, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))
    return first[max(0, at - 30) :], second[max(0, at - 30) :]


def _how_calls_differ(first: list[ToolCall], second: list[ToolCall]) -> str | None:
    if len(first) != len(second):
        return "call-lost" if len(first) > len(second) else "call-added"
    for one, other in zip(first, second, strict=True):
        if one.name != other.name:
            return "call-name"
        if _meaning(one.arguments) != _meaning(other.arguments):
            return "call-arguments"
    return None


def _meaning(arguments: str) -> object:
    """A parser may write the JSON anew."""
    try:
        return json.loads(arguments, parse_constant=str)
    except (ValueError, RecursionError):
        return arguments
