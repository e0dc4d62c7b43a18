"""Bundles and events without the user's text, for --omit-prompts.

A request's lengths and structure stay, since crashes depend on them.
"""

import json
import re
from collections.abc import Container
from contextlib import suppress

from msgspec.structs import replace

from chaos.events import CausePlanted, DownSign, Event, RecoveryFailed, RunStarted
from chaos.flights import OWN_REQUESTS, Flight
from chaos.probe.terms import MARK
from chaos.run.bundle import Bundle
from chaos.workloads import WORKLOADS
from chaos.workloads.markers import markers_in

_LETTER, _DIGIT = re.compile(r"[^\W\d]|[^\x00-\x7f]"), re.compile(r"\d")
_FRAME = re.compile(r'File "[^"\n]*", line \d+, in \S+')
# The API's own words, without which the request would be refused.
_KEPT = frozenset({"model", "role", "type", "tool_choice", "reasoning_effort", "required"})
_ANY_TOKEN = 100
# The fields, of any event, that hold what a server or a model said.
_QUOTING = frozenset({"summary", "evidence", "message", "excerpt", "last_escape", "error"})
_OMITTED = "[omitted]"


def stack_frames(text: str) -> str:
    return "\n".join(_FRAME.findall(text))


class EventMask:
    """Answers, errors and the log may quote a prompt. Only their stack frames stay."""

    def __init__(self) -> None:
        # What faults plant in an error, for the checks to find again.
        self._planted = {MARK}

    def apply(self, event: Event, plain: object) -> object:
        """`plain` is the event as JSON-like data."""
        match event:
            case RunStarted():
                return plain
            case CausePlanted() if event.text:
                self._planted.add(event.text)
            case DownSign() if event.kind not in ("exit", "stop"):
                return self._masked(plain, _QUOTING | {"detail"})
            case RecoveryFailed():
                return self._masked(plain, {"reason"})
        return self._masked(plain, _QUOTING)

    def _masked(self, value: object, fields: Container[str], is_quote: bool = False) -> object:
        if isinstance(value, dict):
            masked = {key: self._masked(item, fields, key in fields) for key, item in value.items()}
            if value.get("summary") and "signature" in value:
                masked["summary"] = value["signature"]
            return masked
        if isinstance(value, list | tuple):
            return [self._masked(item, fields, is_quote) for item in value]
        if is_quote and value and isinstance(value, str):
            planted = sorted(text for text in self._planted if text in value)
            return f"{' '.join([_OMITTED, *planted])}\n{stack_frames(value)}".strip()
        return value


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
        flights=[_masked(flight) for flight in bundle.flights],
    )


def _masked(flight: Flight) -> Flight:
    flight = replace(flight, response="", evidence=[])
    if _is_generated(flight.workload):
        return flight
    body = json.loads(flight.body)
    return replace(flight, body=json.dumps(_mask(body)))


def _is_generated(workload: str) -> bool:
    if workload == OWN_REQUESTS:
        return True
    return workload != "own" and WORKLOADS[workload].__module__.startswith("chaos.workloads.")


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
