"""Defects in tool calls."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from chaos.mock.defects.editing import each_choice
from chaos.mock.defects.registry import defect, rewrite
from chaos.mock.events import Events, Json
from chaos.mock.generation import Generation
from chaos.mock.job import Job
from chaos.mock.model import PlannedCall


def _calls_tools(generation: Generation) -> bool:
    return bool(generation.choices[0].answer.calls)


def _calls_in_chat(generation: Generation) -> bool:
    return generation.api == "chat" and _calls_tools(generation)


def _calls(job: Job) -> Iterator[PlannedCall]:
    return (call for choice in job.generation.choices for call in choice.answer.calls)


def _sent_calls(entry: Json) -> list[Json]:
    return list((entry.get("delta") or entry.get("message") or {}).get("tool_calls", ()))


@rewrite(
    "tool-id-repeated",
    "A call's id and name are sent again with its arguments.",
    lambda generation: generation.stream and _calls_in_chat(generation),
)
def tool_id_repeated(generation: Generation, events: Events) -> Events:
    def repeat(entry: Json) -> None:
        for sent in _sent_calls(entry):
            call = generation.choices[entry["index"]].answer.calls[sent["index"]]
            sent["id"], sent["function"]["name"] = call.id, call.function.name

    return each_choice(events, repeat)


@defect("tool-id-duplicate", "Two calls share an id.", when=_calls_tools)
def tool_id_duplicate(job: Job) -> None:
    for choice in job.generation.choices:
        first, *others = choice.answer.calls
        choice.answer.calls = [first, replace((others or [first])[0], id=first.id)]


@rewrite("tool-no-name", "A call never gets a name.", _calls_in_chat)
def tool_no_name(_: Generation, events: Events) -> Events:
    return each_choice(events, lambda e: [c["function"].pop("name", 0) for c in _sent_calls(e)])


@defect("tool-bad-json", "A finished call's arguments lack their last brace.", when=_calls_tools)
def tool_bad_json(job: Job) -> None:
    for call in _calls(job):
        call.arguments = call.arguments[:-1]


@rewrite(
    "tool-parser-drops-end",
    "The model writes a sound call, and the parser loses the last brace of its arguments.",
    _calls_in_chat,
)
def tool_parser_drops_end(generation: Generation, events: Events) -> Events:
    passed: Counter[tuple[int, int]] = Counter()

    def drop(entry: Json) -> None:
        for place, sent in enumerate(_sent_calls(entry)):
            choice, index = key = entry["index"], sent.get("index", place)
            piece = sent["function"].get("arguments", "")
            room = len(generation.choices[choice].answer.calls[index].arguments) - 1 - passed[key]
            sent["function"]["arguments"] = piece[: max(0, room)]
            passed[key] += len(piece)

    return each_choice(events, drop)


@defect("tool-breaks-schema", "Arguments are JSON but do not fit the schema.", when=_calls_tools)
def tool_breaks_schema(job: Job) -> None:
    for call in _calls(job):
        schema = call.function.parameters or {}
        closed = schema.get("required") or schema.get("additionalProperties") is False
        call.arguments = '{"unexpected": true}' if closed else "[]"


@defect("tool-id-constant", "Every turn's calls have the same ids.", when=_calls_tools)
def tool_id_constant(job: Job) -> None:
    for choice in job.generation.choices:
        for index, call in enumerate(choice.answer.calls):
            call.id = f"call_{index}"
