"""Logprobs that are well formed, and not those of the prompt."""

from collections.abc import Callable

from chaos.mock.choice import GeneratedChoice
from chaos.mock.defects.registry import defect, rewrite
from chaos.mock.events import Events
from chaos.mock.generation import Generation
from chaos.mock.job import Job


def _has_ids(generation: Generation) -> bool:
    return generation.api == "completions" and bool(generation.body.return_token_ids)


def _spoil(choices: list[GeneratedChoice]) -> None:
    for choice in choices:
        choice.digest = 1


@defect("wrong-kv-block", "An answer's logprobs are those of another prompt.", when=_has_ids)
def wrong_kv_block(job: Job) -> None:
    _spoil(job.generation.choices)


@defect("wrong-kv-when-cached", "The same, for a prompt that was sent a moment ago.", when=_has_ids)
def wrong_kv_when_cached(job: Job) -> None:
    if job.generation.prompts[0].text in job.engine.recent_prompts:
        _spoil(job.generation.choices)


@defect(
    "wrong-kv-after-abort",
    "The same, for the prompt and cache_salt of a request that was aborted.",
    when=lambda g: _has_ids(g) and g.body.cache_salt,
)
def wrong_kv_after_abort(job: Job) -> None:
    if job.generation.body.cache_salt in job.engine.aborted_salts:
        _spoil(job.generation.choices)


@defect(
    "wrong-kv-at-once",
    "The same, for the last of several equal prompts in one request.",
    when=lambda g: _has_ids(g) and g.prompts[-1] in g.prompts[:-1],
)
def wrong_kv_at_once(job: Job) -> None:
    _spoil(job.generation.choices[-1:])


def _shifted(events: Events, is_due: Callable[[int], bool]) -> Events:
    """`is_due` is given a token's place in its answer."""
    counts: dict[int, int] = {}
    for event in events:
        for entry in event["choices"] if isinstance(event, dict) else ():
            scores = entry["logprobs"] or {"top_logprobs": []}
            for at, top in enumerate(scores["top_logprobs"]):
                counts[entry["index"]] = counts.get(entry["index"], 0) + 1
                if is_due(counts[entry["index"]]):
                    scores["token_logprobs"][at] -= 2
                    top.update({token: value - 2 for token, value in top.items()})
        yield event


def _is_scorable(generation: Generation) -> bool:
    return _has_ids(generation) and not generation.body.echo


@rewrite("wrong-kv-late", "The same, from an answer's 100th token on.", _is_scorable)
def wrong_kv_late(_: Generation, events: Events) -> Events:
    return _shifted(events, lambda count: count >= 100)


@rewrite(
    "wrong-kv-past-4096", "The same, for an answer's tokens past position 4,096.", _is_scorable
)
def wrong_kv_past_4096(generation: Generation, events: Events) -> Events:
    return _shifted(events, lambda count: len(generation.prompts[0].names) + count > 4096)


@defect(
    "weights-change",
    "Every logprob changes, in answers and in scored prompts alike.",
    spares_probes=False,
    lasting=True,
)
def weights_change(job: Job) -> None:
    job.generation.weights = 1
