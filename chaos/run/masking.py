"""A bundle without the user's text. Lengths and structure stay, since crashes depend on them."""

import json
import re
from contextlib import suppress

from msgspec.structs import replace

from chaos.flights import OWN_REQUESTS, Flight
from chaos.run.bundle import Bundle
from chaos.workloads import WORKLOADS
from chaos.workloads.markers import markers_in

_LETTER, _DIGIT = re.compile(r"[^\W\d]|[^\x00-\x7f]"), re.compile(r"\d")
_FRAME = re.compile(r'File "[^"\n]*", line \d+, in \S+')
# The API's own words, without which the request would be refused.
_KEPT = frozenset({"model", "role", "type", "tool_choice", "reasoning_effort", "required"})
_ANY_TOKEN = 100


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
        log="\n".join(_FRAME.findall(bundle.log)),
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
