"""Defects in Anthropic's Messages."""

from collections.abc import Callable, Iterable

from chaos.mock.defects.registry import Condition, rewrite
from chaos.mock.events import Events, Json
from chaos.mock.generation import Generation


def _is_message(generation: Generation) -> bool:
    return generation.api == "messages"


def _streams(generation: Generation) -> bool:
    return generation.stream and _is_message(generation)


def _calls(generation: Generation) -> bool:
    return _is_message(generation) and bool(generation.choices[0].answer.calls)


def _plant(
    name: str, description: str, edit: Callable[[Json], Iterable[Json]], when: Condition = _streams
) -> None:
    """`edit` gives the events that go out in place of one."""

    def change(_: Generation, events: Events) -> Events:
        for event in events:
            yield from edit(event) if isinstance(event, dict) else [event]

    rewrite(f"messages-{name}", description, when)(change)


def _times(count: int, kind: str) -> Callable[[Json], list[Json]]:
    return lambda event: [event] * (count if event["type"] == kind else 1)


def _ending(**fields: object) -> Callable[[Json], list[Json]]:
    def edit(event: Json) -> list[Json]:
        if "stop_reason" in (ending := event.get("delta", event)):
            ending.update(fields)
        return [event]

    return edit


def _only_start(event: Json) -> list[Json]:
    return [event] * (event["type"] == "message_start")


def _shifted(event: Json) -> list[Json]:
    return [event | {"index": event["index"] + 1} if "index" in event else event]


def _as_thinking(event: Json) -> list[Json]:
    if text := event.get("delta", {}).get("text"):
        event["delta"] = {"type": "thinking_delta", "thinking": text}
    return [event]


def _more_input(event: Json) -> list[Json]:
    if usage := event.get("message", event).get("usage"):
        usage["input_tokens"] += 1
    return [event]


def _later_more_input(event: Json) -> list[Json]:
    return _more_input(event) if event["type"] == "message_delta" else [event]


def _no_usage(event: Json) -> list[Json]:
    event.pop("usage", None)
    return [event]


def _garbled(event: Json) -> list[Json]:
    if "partial_json" in (delta := event.get("delta", {})):
        delta["partial_json"] = delta["partial_json"].replace("}", "")
    return [event]


_plant("only-start", "The stream ends after message_start.", _only_start)
_plant("no-start", "The stream has no message_start.", _times(0, "message_start"))
_plant("no-delta", "The stream has no message_delta.", _times(0, "message_delta"))
_plant("double-stop", "message_stop comes twice.", _times(2, "message_stop"))
_plant("no-block-start", "Deltas come for no block.", _times(0, "content_block_start"))
_plant("no-block-stop", "A block never stops.", _times(0, "content_block_stop"))
_plant("bad-index", "Blocks are counted from 1.", _shifted)
_plant("wrong-delta", "A text block gets thinking deltas.", _as_thinking)
_plant("bad-stop-reason", "The stop reason is OpenAI's.", _ending(stop_reason="stop"), _is_message)
_plant(
    "bad-stop-sequence",
    "It stops at a sequence that was not asked for.",
    _ending(stop_reason="stop_sequence", stop_sequence="END"),
    _is_message,
)
_plant("call-ends-turn", "A call ends with end_turn.", _ending(stop_reason="end_turn"), _calls)
_plant("bad-input", "A streamed call's input is not JSON.", _garbled)
_plant("no-usage", "The final usage is missing.", _no_usage, _is_message)
_plant("usage-changes", "The input tokens change in mid-stream.", _later_more_input)
_plant("miscounted", "The input tokens are not those counted.", _more_input, _is_message)
