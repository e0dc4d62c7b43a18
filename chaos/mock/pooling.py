"""/v1/embeddings, /score, /rerank and /classify, which `--runner pooling` serves."""

import base64
import math
import struct
from collections.abc import Callable
from functools import lru_cache
from random import Random
from secrets import token_hex
from typing import Annotated, Any, Literal

from msgspec import Meta

from chaos.mock.bodies import Body, NonEmpty, NonNegative, prompts_in
from chaos.mock.events import STEP, Events, Json
from chaos.mock.generation import Generation, Prompt
from chaos.mock.options import MockOptions
from chaos.mock.refusal import require

DIMENSION, _CLASSES = 32, 3
Texts = NonEmpty | Annotated[list[NonEmpty], Meta(min_length=1)]
Vectors = list[list[float]]


class InputBody(Body, kw_only=True):
    input: str | Annotated[list[Any], Meta(min_length=1)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Meta(ge=1, le=DIMENSION)] | None = None


class ScoreBody(Body, kw_only=True):
    text_1: NonEmpty
    text_2: Texts


class RerankBody(Body, kw_only=True):
    query: NonEmpty
    documents: Texts
    top_n: NonNegative = 0


def embeddings(body: InputBody, _: str | None, options: MockOptions) -> tuple[Generation, Events]:
    def reply(vectors: Vectors) -> Json:
        shown = [_encoded(_unit(one[: body.dimensions]), body.encoding_format) for one in vectors]
        return _listed([{"object": "embedding", "embedding": one} for one in shown])

    return _accept(body, prompts_in(body.input, "input"), options, reply)


def classify(body: InputBody, _: str | None, options: MockOptions) -> tuple[Generation, Events]:
    def classes(vector: list[float]) -> Json:
        odds = [math.exp(8 * value) for value in vector[:_CLASSES]]
        label = f"class {odds.index(max(odds))}"
        return {"label": label, "probs": [o / sum(odds) for o in odds], "num_classes": _CLASSES}

    return _accept(
        body,
        prompts_in(body.input, "input"),
        options,
        lambda all_: _listed(list(map(classes, all_))),
    )


def score(body: ScoreBody, _: str | None, options: MockOptions) -> tuple[Generation, Events]:
    def reply(vectors: Vectors) -> Json:
        return _listed([{"object": "score", "score": one} for one in _scores(vectors)])

    return _accept(body, [body.text_1, *_as_list(body.text_2)], options, reply)


def rerank(body: RerankBody, _: str | None, options: MockOptions) -> tuple[Generation, Events]:
    documents = _as_list(body.documents)

    def reply(vectors: Vectors) -> Json:
        ranked = sorted(enumerate(_scores(vectors)), key=lambda pair: -pair[1])
        return {
            "results": [
                {"index": index, "document": {"text": documents[index]}, "relevance_score": value}
                for index, value in ranked[: body.top_n or None]
            ]
        }

    return _accept(body, [body.query, *documents], options, reply)


Accept = Callable[[Any, str | None, MockOptions], tuple[Generation, Events]]
ROUTES: list[tuple[str, type[Body], Accept]] = [
    ("/v1/embeddings", InputBody, embeddings),
    ("/classify", InputBody, classify),
    *((path, ScoreBody, score) for path in ("/score", "/v1/score")),
    *((path, RerankBody, rerank) for path in ("/rerank", "/v1/rerank")),
]


def _encoded(vector: list[float], form: str) -> list[float] | str:
    if form == "float":
        return vector
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


def _accept(
    body: Body, sources: list[Any], options: MockOptions, reply: Callable[[Vectors], Json]
) -> tuple[Generation, Events]:
    require(not body.stream and body.n == 1, "The mock does not pool with `stream` or `n`.")
    prompts = [Prompt.of(source, body, options) for source in sources]
    # Defects spare a request for one token, which here is the tester's greeting.
    limit = 1 if all(prompt.text == "Hi" for prompt in prompts) else None
    generation = Generation("pooling", f"embd-{token_hex(8)}", options, body, prompts, limit, None)

    def events() -> Events:
        yield STEP
        for choice in generation.choices:
            choice.finish_reason = "stop"
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), generation.prompt_tokens)
        vectors = [_vector(prompt) for prompt in generation.prompts]
        yield generation.envelope("list") | reply(vectors) | {"usage": usage}

    return generation, events()


def _as_list(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


def _listed(items: list[Json]) -> Json:
    return {"data": [{"index": index, **item} for index, item in enumerate(items)]}


def _scores(vectors: Vectors) -> list[float]:
    query, *documents = vectors
    return [sum(a * b for a, b in zip(query, one, strict=True)) for one in documents]


def _vector(prompt: Prompt) -> list[float]:
    """Texts that share tokens lie close together."""
    rows = map(_of_token, (name.strip() for name in prompt.names[:64]))
    return _unit([sum(column) for column in zip(*rows, strict=True)])


@lru_cache(maxsize=4096)
def _of_token(name: str) -> list[float]:
    random = Random(name)
    return [random.gauss(0, 1) for _ in range(DIMENSION)]


def _unit(vector: list[float]) -> list[float]:
    length = math.hypot(*vector)
    return [value / length for value in vector]
