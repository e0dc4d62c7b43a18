"""Defects in what is said. Most show only against the request, or against another one."""

import json

from chaos.mock.defects.editing import each_choice, streams_choices
from chaos.mock.defects.registry import defect, rewrite
from chaos.mock.events import Events, Json
from chaos.mock.generation import Generation
from chaos.mock.job import Job


def _is_constrained(generation: Generation) -> bool:
    return generation.choices[0].answer.constrained


def _is_free_text(generation: Generation) -> bool:
    return not (_is_constrained(generation) or generation.choices[0].answer.calls)


def _prepend(job: Job, text: str) -> None:
    for choice in job.generation.choices:
        choice.answer.text = text + choice.answer.text


@defect(
    "breaks-structure", "A structured answer does not fit its constraint.", when=_is_constrained
)
def breaks_structure(job: Job) -> None:
    _prepend(job, "Sure! ")


@defect("contamination", "An answer starts with part of another prompt.", when=_is_free_text)
def contamination(job: Job) -> None:
    own = "".join(prompt.text for prompt in job.generation.prompts)
    for other in reversed(job.engine.recent_prompts):
        words = other.split()
        longest = max(words, key=len, default="")
        if longest not in own:
            start = words.index(longest)
            _prepend(job, " ".join(words[start : start + 4]) + " ")
            return


@rewrite(
    "prompt-leak", "The first text repeats the prompt, but its tokens do not.", streams_choices
)
def prompt_leak(generation: Generation, events: Events) -> Events:
    waiting = {choice.index: generation.prompt_of(choice).text for choice in generation.choices}

    def leak(entry: Json) -> None:
        holder, key = (entry["delta"], "content") if "delta" in entry else (entry, "text")
        if holder.get(key):
            holder[key] = waiting.pop(entry["index"], "") + holder[key]

    return each_choice(events, leak)


@defect(
    "stream-differs",
    "Streamed text differs from the same request's whole text.",
    when=lambda generation: generation.stream and _is_free_text(generation),
)
def stream_differs(job: Job) -> None:
    _prepend(job, "Well, ")


@defect("differs-after-abort", "A prompt's answer changes once it was aborted.", when=_is_free_text)
def differs_after_abort(job: Job) -> None:
    if job.generation.prompts[0].text in job.engine.aborted_prompts:
        _prepend(job, "Again, ")


def _another_prompts_word(job: Job) -> str:
    own = "".join(prompt.text for prompt in job.generation.prompts)
    longest = (max(other.split(), key=len, default="") for other in job.engine.recent_prompts)
    return next((word for word in reversed(list(longest)) if word not in own), "")


@defect(
    "contaminated-reasoning",
    "Reasoning starts with a word of another prompt.",
    when=lambda generation: generation.reasons,
)
def contaminated_reasoning(job: Job) -> None:
    for choice in job.generation.choices:
        choice.answer.reasoning = _another_prompts_word(job) + choice.answer.reasoning


@defect(
    "contaminated-arguments",
    "A call's arguments hold a word of another prompt.",
    when=lambda generation: generation.choices[0].answer.calls,
)
def contaminated_arguments(job: Job) -> None:
    job.generation.choices[0].answer.calls[0].arguments = json.dumps(
        {"note": _another_prompts_word(job)}
    )


@defect(
    "reused-id-leaks",
    "An answer starts with a stray token if an aborted request had its id.",
    when=_is_free_text,
)
def reused_id_leaks(job: Job) -> None:
    if job.generation.id in job.engine.aborted_ids:
        _prepend(job, "stray ")


@rewrite("stream-drops-text", "A stream's first text is lost, but not its tokens.", streams_choices)
def stream_drops_text(_: Generation, events: Events) -> Events:
    pending = [""]

    def drop(entry: Json) -> None:
        holder, key = (entry["delta"], "content") if "delta" in entry else (entry, "text")
        if holder.get(key) and pending:
            holder[key] = pending.pop()

    return each_choice(events, drop)
