"""Defects in embeddings, scores, rankings and classes."""

from collections.abc import Callable
from dataclasses import replace

from chaos.mock.defects.registry import Condition, defect, rewrite
from chaos.mock.events import Events, Json
from chaos.mock.generation import Generation
from chaos.mock.job import Job
from chaos.mock.pooling import DIMENSION, InputBody, RerankBody

Edit = Callable[[list[Json]], None]


def _pools(generation: Generation) -> bool:
    return generation.api == "pooling"


def _pools_several(generation: Generation) -> bool:
    """A query does not count."""
    queries = not isinstance(generation.body, InputBody)
    return _pools(generation) and len(generation.prompts) > 1 + queries


def _edits_results(name: str, description: str, when: Condition = _pools) -> Callable[[Edit], Edit]:
    def register(edit: Edit) -> Edit:
        @rewrite(name, description, when)
        def change(_: Generation, events: Events) -> Events:
            for event in events:
                if isinstance(event, dict):
                    edit(event.get("data") or event.get("results") or [])
                yield event

        return edit

    return register


@_edits_results("no-results", "A pooling reply has an empty list of results.")
def no_results(items: list[Json]) -> None:
    items.clear()


@_edits_results("reversed-results", "Results come last first.", _pools_several)
def reversed_results(items: list[Json]) -> None:
    items.reverse()


@_edits_results("nan-result", "A result holds null, as vLLM writes NaN.")
def nan_result(items: list[Json]) -> None:
    for name in items[0].keys() & {"score", "relevance_score", "probs", "embedding"}:
        value = items[0][name]
        if not isinstance(value, str):
            items[0][name] = [None, *value[1:]] if isinstance(value, list) else None


@_edits_results("short-embedding", "The last embedding of a reply lacks a value.")
def short_embedding(items: list[Json]) -> None:
    if isinstance(vector := items[-1].get("embedding"), list):
        vector.pop()


@_edits_results("zero-embedding", "An embedding is all zeros.")
def zero_embedding(items: list[Json]) -> None:
    if "embedding" in items[0]:
        items[0]["embedding"] = [0.0] * DIMENSION


@_edits_results("garbled-base64", "An embedding in base64 lacks its end.")
def garbled_base64(items: list[Json]) -> None:
    if isinstance(text := items[0].get("embedding"), str):
        items[0]["embedding"] = text[:-5]


@_edits_results(
    "wrong-document",
    "A ranked document comes back with another text.",
    lambda generation: isinstance(generation.body, RerankBody),
)
def wrong_document(items: list[Json]) -> None:
    items[0]["document"]["text"] = "Another user's text."


@_edits_results("repeated-index", "Every result has the index 0.", _pools_several)
def repeated_index(items: list[Json]) -> None:
    for item in items:
        item["index"] = 0


@defect("batch-mix-up", "Each input of a batch gets its neighbour's result.", when=_pools_several)
def batch_mix_up(job: Job) -> None:
    prompts, first = job.generation.prompts, not isinstance(job.generation.body, InputBody)
    prompts.append(prompts.pop(first))


@defect("same-embedding", "Every text gets the same result.", when=_pools)
def same_embedding(job: Job) -> None:
    prompts = job.generation.prompts
    prompts[:] = [replace(prompt, names=["same"]) for prompt in prompts]
