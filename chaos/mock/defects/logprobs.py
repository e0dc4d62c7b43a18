"""Defects in logprobs."""

from collections.abc import Callable

from msgspec import Raw

from chaos.mock.defects.editing import each_choice, has_choices
from chaos.mock.defects.registry import rewrite
from chaos.mock.events import Events, Json
from chaos.mock.generation import Generation


def _has_logprobs(generation: Generation) -> bool:
    return has_choices(generation) and generation.top_logprobs is not None


def _edit_first(events: Events, edit: Callable[[Json], None]) -> Events:
    pending = [edit]
    return each_choice(events, lambda e: e["logprobs"] and pending and pending.pop()(e["logprobs"]))


def _set_to(value: object) -> Callable[[Json], None]:
    def edit(logprobs: Json) -> None:
        if "content" in logprobs:
            logprobs["content"][-1]["logprob"] = value
        else:
            logprobs["token_logprobs"][-1] = value

    return edit


@rewrite("missing-logprobs", "Logprobs are asked for and never sent.", _has_logprobs)
def missing_logprobs(_: Generation, events: Events) -> Events:
    return each_choice(events, lambda entry: entry.update(logprobs=None))


@rewrite("short-logprobs", "The last token of a choice has no logprob.", _has_logprobs)
def short_logprobs(_: Generation, events: Events) -> Events:
    def drop(entry: Json) -> None:
        if entry["finish_reason"] and entry["logprobs"]:
            entry["logprobs"] = {key: values[:-1] for key, values in entry["logprobs"].items()}

    return each_choice(events, drop)


@rewrite("nan-logprob", "One logprob is NaN.", _has_logprobs)
def nan_logprob(_: Generation, events: Events) -> Events:
    return _edit_first(events, _set_to(Raw(b"NaN")))


@rewrite("positive-logprob", "One logprob is above 0.", _has_logprobs)
def positive_logprob(_: Generation, events: Events) -> Events:
    return _edit_first(events, _set_to(1.5))


@rewrite("unlikely-token", "One token is less likely than all its alternatives.", _has_logprobs)
def unlikely_token(_: Generation, events: Events) -> Events:
    return _edit_first(events, _set_to(-99.0))


@rewrite("overfull-logprobs", "One token's probabilities add up to more than 1.", _has_logprobs)
def overfull_logprobs(_: Generation, events: Events) -> Events:
    def inflate(logprobs: Json) -> None:
        if "content" in logprobs:
            for rank, entry in enumerate(logprobs["content"][-1]["top_logprobs"][1:]):
                entry["logprob"] = -0.52 - rank / 100
        else:
            top = logprobs["top_logprobs"][-1] or {}
            top.update({token: -0.52 - rank / 100 for rank, token in enumerate(list(top)[1:])})

    return _edit_first(events, inflate)


@rewrite(
    "short-prompt-logprobs",
    "prompt_logprobs lacks the prompt's last token.",
    lambda g: has_choices(g) and g.body.prompt_logprobs is not None,
)
def short_prompt_logprobs(_: Generation, events: Events) -> Events:
    for event in events:
        for holder in (event, *event["choices"]) if isinstance(event, dict) else ():
            if holder.get("prompt_logprobs"):
                holder["prompt_logprobs"].pop()
        yield event
