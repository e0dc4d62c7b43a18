"""Bundles and events without the user's text, for --omit-prompts.

A request's lengths and structure stay, since crashes depend on them.
"""

import json
import re
from contextlib import suppress
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from msgspec import Struct
from msgspec.structs import fields, replace

from chaos.core.recorded_request import OWN_REQUESTS, RecordedRequest
from chaos.events import CausePlanted, Event, OutageSignal, RunStarted, Trouble
from chaos.probe.terms import MARK
from chaos.store.bundle import Bundle
from chaos.util.text import OwnText
from chaos.workloads import WORKLOADS
from chaos.workloads.markers import markers_in

_LETTER, _DIGIT = re.compile(r"[^\W\d]|[^\x00-\x7f]"), re.compile(r"\d")
_FRAME = re.compile(r'File "[^"\n]*", line \d+, in \S+')
# The API's own words, without which the request would be refused.
_KEPT = frozenset({"model", "role", "type", "tool_choice", "reasoning_effort", "required"})
_ANY_TOKEN = 100
_OMITTED = "[omitted]"


def stack_frames(text: str) -> str:
    return "\n".join(_FRAME.findall(text))


class EventMask:
    """Answers, errors and the log may quote a prompt. Only their stack frames stay.

    Any text may be such a quote, unless its field is declared as `OwnText` or a `Literal`.
    """

    def __init__(self) -> None:
        # What faults plant in an error, for the checks to find again.
        self._planted = {MARK}

    def apply(self, event: Event) -> Event:
        if isinstance(event, RunStarted):
            return event
        if isinstance(event, CausePlanted) and event.text:
            self._planted.add(event.text)
        masked: Event = self._masked(event)
        if isinstance(event, OutageSignal) and event.kind in ("exit", "stop"):
            return replace(masked, detail=event.detail)
        return masked

    def _masked(self, value: Any) -> Any:
        match value:
            case str() if value:
                planted = sorted(text for text in self._planted if text in value)
                return f"{' '.join([_OMITTED, *planted])}\n{stack_frames(value)}".strip()
            case str() | int() | float() | None:
                return value
            case Struct():
                names = _open_fields(type(value))
                changes = {name: self._masked(getattr(value, name)) for name in names}
                if isinstance(value, Trouble) and value.summary:
                    changes["summary"] = value.signature
                return replace(value, **changes)
            case list() | tuple() | set() | frozenset():
                return [self._masked(item) for item in value]
            case dict():
                return {
                    f"{_OMITTED} {number}" if isinstance(key, str) else key: self._masked(item)
                    for number, (key, item) in enumerate(value.items())
                }
        raise TypeError(f"--omit-prompts can't mask an event's {type(value).__name__}")


@cache
def _open_fields(kind: type[Struct]) -> list[str]:
    return [field.name for field in fields(kind) if _may_quote(field.type)]


def _may_quote(annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in (OwnText, int, float, bool, NoneType, ...) or origin is Literal:
        return False
    if origin is Annotated:
        return _may_quote(arguments[0])
    return not arguments or any(map(_may_quote, arguments))


def without_prompts(bundle: Bundle) -> Bundle:
    """Answers, errors and the log may quote a prompt, so their text goes too."""
    finding, cause = bundle.finding, bundle.root_cause
    return replace(
        bundle,
        prompts_omitted=True,
        finding=replace(finding, summary=finding.signature, evidence=[]),
        root_cause=cause and replace(cause, message=""),
        # A plugin's options may hold text, and its checks would fail on filler.
        workloads=[choice for choice in bundle.workloads if _is_generated(choice.name)],
        log=stack_frames(bundle.log),
        flights=[_masked(request) for request in bundle.flights],
    )


def _masked(request: RecordedRequest) -> RecordedRequest:
    request = replace(request, response="", evidence=[])
    if _is_generated(request.workload):
        return request
    body = json.loads(request.body)
    return replace(request, body=json.dumps(_mask(body)))


def _is_generated(workload: str) -> bool:
    if workload == OWN_REQUESTS:
        return True
    kind = WORKLOADS[workload]
    return kind.__module__.startswith("chaos.workloads.") and not kind.sends_users_text


def _mask(value: object, is_prompt: bool = False) -> object:
    if isinstance(value, str):
        return _filler(value)
    if isinstance(value, list):
        return [_mask(item, is_prompt) for item in value]
    if isinstance(value, dict):
        return {key: _masked_field(key, item) for key, item in value.items()}
    return _ANY_TOKEN if is_prompt and isinstance(value, int) else value


def _masked_field(key: str, value: object) -> object:
    if key == "arguments" and isinstance(value, str):
        # vLLM parses an earlier turn's tool call, so it must stay JSON.
        with suppress(ValueError, RecursionError):
            return json.dumps(_blanked(json.loads(value)))
    if key in _KEPT and not isinstance(value, dict):
        return value
    return _mask(value, key == "prompt")


def _blanked(value: object) -> object:
    """A call's arguments are the user's data throughout, numbers too."""
    if isinstance(value, dict):
        return {key: _blanked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item) for item in value]
    return 1 if type(value) in (int, float) else _mask(value)


def _filler(text: str) -> str:
    """Our own markers stay, or no replay could show that one leaks."""
    ours = markers_in(text)
    pieces = re.split(f"({'|'.join(ours)})", text) if ours else [text]
    return "".join(p if p in ours else _DIGIT.sub("1", _LETTER.sub("x", p)) for p in pieces)
