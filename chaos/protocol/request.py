"""What a request body asks for. Bodies may hold anything, so a nonsense value is None."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct

_TRUE = frozenset({"1", "true", "t", "yes", "y", "on"})
_LARGEST, _LARGEST_PRIORITY = 2**31, 2**63 - 1
# An abstract class is slow to test for, and a union is built anew at each test.
_MAPPINGS, _SEQUENCES, _NUMBERS = (dict, Mapping), (list, tuple), (int, float)


class Asked(Struct, frozen=True):
    choices: int | None  # over all prompts
    per_prompt: int | None
    max_tokens: int | None  # for each choice
    usage: bool
    running_usage: bool
    logprobs: bool  # the server must send them
    alternatives: int | None
    ranked: bool  # alternatives are the likeliest tokens, not ones that the request chose
    echo: bool
    echo_only: bool
    beam_search: bool
    token_ids: bool
    prompts: list[Any]


def truth(value: object) -> bool:
    """A boolean as vLLM reads it, which takes "true" and 1 as well."""
    return value.lower() in _TRUE if isinstance(value, str) else value == 1


def whole(value: object, least: int = 1) -> int | None:
    """An integer as vLLM reads it, which takes "3" and 3.0 as well."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return None
    if isinstance(value, _NUMBERS) and least <= value < _LARGEST and value == int(value):
        return int(value)
    return None


def priority_of(body: Mapping[str, Any]) -> int:
    """vLLM also takes a number that is written as text."""
    try:
        return max(-_LARGEST_PRIORITY, min(int(body.get("priority", 0)), _LARGEST_PRIORITY))
    except (TypeError, ValueError, OverflowError):
        return 0


def mapping(value: object) -> Mapping[str, Any]:
    return value if value is not None and isinstance(value, _MAPPINGS) else {}


def sequence(value: object) -> list[Any]:
    return list(value) if isinstance(value, _SEQUENCES) else []


def with_query(path: str, parameters: Mapping[str, Any]) -> str:
    """Where a GET with that body goes."""
    query = urlencode(
        {k: v if isinstance(v, str) else json.dumps(v) for k, v in parameters.items()}
    )
    return f"{path}{'&' if '?' in path else '?'}{query}" if query else path


def shows_reasoning(body: Mapping[str, Any]) -> bool:
    """Hiding the reasoning hides logprobs too, as they would give it away."""
    return truth(body.get("include_reasoning", True))


def asked_of_chat(body: Mapping[str, Any]) -> Asked:
    limit = body.get("max_completion_tokens")
    return _asked(
        body,
        prompts=[None],
        max_tokens=whole(body.get("max_tokens") if limit is None else limit),
        logprobs=truth(body.get("logprobs")) and shows_reasoning(body),
        alternatives=whole(body.get("top_logprobs")),
        echo_only=False,
    )


def asked_of_completions(body: Mapping[str, Any]) -> Asked:
    prompt = body.get("prompt")
    prompts = sequence(prompt)
    if not prompts or not isinstance(prompts[0], str | list | tuple):
        prompts = [prompt]
    # To score a prompt, vLLM generates one token, counts it and does not show it.
    echo_only = truth(body.get("echo")) and whole(body.get("max_tokens"), 0) == 0
    return _asked(
        body,
        prompts=[] if body.get("prompt_embeds") else prompts,
        max_tokens=1 if echo_only else whole(body.get("max_tokens")),
        logprobs=whole(body.get("logprobs"), -1) is not None,
        alternatives=whole(body.get("logprobs")),
        echo_only=echo_only,
    )


def _asked(
    body: Mapping[str, Any],
    *,
    prompts: list[Any],
    max_tokens: int | None,
    logprobs: bool,
    alternatives: int | None,
    echo_only: bool,
) -> Asked:
    per_prompt = 1 if body.get("n") is None else whole(body["n"])
    options = mapping(body.get("stream_options"))
    ranked = not body.get("logprob_token_ids")
    beam_search = truth(body.get("use_beam_search"))
    return Asked(
        choices=per_prompt * len(prompts) if per_prompt and prompts else None,
        per_prompt=per_prompt,
        max_tokens=max_tokens,
        usage=not truth(body.get("stream")) or truth(options.get("include_usage")),
        running_usage=truth(options.get("continuous_usage_stats")),
        logprobs=logprobs,
        alternatives=alternatives if ranked else None,
        ranked=ranked,
        echo=truth(body.get("echo")),
        echo_only=echo_only,
        beam_search=beam_search,
        token_ids=truth(body.get("return_token_ids")),
        prompts=prompts,
    )
