import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from random import Random

from chaos.protocol import Answer, Api, Violation, api_at
from chaos.protocol.kinds import RESULT_DIFFERS
from chaos.protocol.pooling import POOLING_APIS, EmbeddingsApi, PoolingApi, RerankApi
from chaos.protocol.request import sequence
from chaos.util.text import shorten
from chaos.workloads import prompts
from chaos.workloads.base import Request, Session, Turn, Verify, Workload
from chaos.workloads.fields import Json

# Of an embedding's length, which is a cosine of 0.99. Rounding in 16 bits moves it far less.
_VECTOR_TOLERANCE = 0.15
# A probability near 0.5 magnifies the rounding of its logit.
_SCORE_TOLERANCE = 0.3
_BATCHES = (2, 2, 3, 4, 4, 8, 8, 16, 32)
_LONGEST_TEXT = 8192
# A query and a reranker's template, in tokens.
_OVERHEAD = 128


class Embeddings(Workload):
    name = "embeddings"
    summary = "Batches of texts to embed, score, rerank or classify, and then one of them alone."
    needs_one_of = tuple(api.name for api in POOLING_APIS)
    is_optional = True

    def session(self, rng: Random) -> Session:
        api = rng.choice([api for api in POOLING_APIS if api.name in self.profile.features])
        query = prompts.words(rng, rng.randint(2, 6))
        texts = self._texts(rng, query)
        body = api.batch(query, texts) | _options(rng, api)
        if isinstance(api, RerankApi) and rng.random() < 0.3:
            body["top_n"] = rng.randint(1, len(texts) + 1)
        batch = Request(api.path, body)
        turns = [Turn(batch, (yield Request(api.path, body, verify=self.check_for(batch, []))))]
        if not (results := _results(turns[0])):
            return
        text = rng.choice(list(results))
        for _ in range(2):
            body = api.batch(query, [text]) | _options(rng, api)
            alone = Request(api.path, body)
            answer = yield Request(api.path, body, verify=self.check_for(alone, turns))
            turns.append(Turn(alone, answer))
            # A third result shows whether a middling difference is this server's usual rounding.
            if not answer or max(_gaps(turns, text), default=0) <= tolerance_of(api):
                return

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        return partial(self._compare, request, list(earlier))

    def did_its_job(self, answer: Answer) -> bool:
        return any(answer.vectors)

    def _texts(self, rng: Random, query: str) -> list[str]:
        """One is the query, which scores far above the rest. Some share a long beginning."""
        room = min(_LONGEST_TEXT, max(8, self.profile.context_length - _OVERHEAD))
        start = prompts.filler(rng, rng.randint(0, min(200, room // 2)))
        texts = [query]
        for _ in range(rng.choice(_BATCHES) - 1):
            # A word is at most four tokens, and one of the filler is one.
            text = prompts.words(rng, min(room // 8, 1 + int(rng.expovariate(1 / 12))))
            if (kind := rng.random()) < 0.03:
                text += " " + prompts.filler(rng, rng.randint(1, room - 4 * len(text.split())))
            elif kind < 0.2:
                text = f"{start} {text}".strip()
            elif kind < 0.3:
                text += " " + rng.choice(prompts.NON_ASCII)
            texts.append(text)
        texts = list(dict.fromkeys(texts))
        return rng.sample(texts, len(texts))

    def _compare(
        self, request: Request, earlier: list[Turn], answer: Answer
    ) -> Iterator[Violation]:
        results = _results(Turn(request, answer))
        is_constant = len(results) > 2 and len({tuple(one) for one in results.values()}) == 1
        # Unlike a score, an embedding does not saturate. Dummy weights may drown the text, though.
        if is_constant and _embeds(request) and not self.profile.random_weights:
            said = f"{len(results)} different texts got the very same embedding."
            yield Violation(RESULT_DIFFERS.name, "same-for-all", said)
        turns, tolerance = [*earlier, Turn(request, answer)], tolerance_of(api_at(request.path))
        for text in results:
            gaps = _gaps(turns, text)
            rounding = min(tolerance, 4 * min(gaps)) if len(gaps) > 1 else tolerance
            if gaps and max(gaps) > tolerance + rounding:
                seen = (_results(turn).get(text, [])[:4] for turn in turns)
                said = (
                    f"One text's result differs by {max(gaps):.2f} between a batch and a request "
                    f"of its own. The tolerance is {tolerance + rounding:.2f}.\n"
                    f"The text is {shorten(text, 200)!r}, and its results begin "
                    + " and ".join(str([round(value, 3) for value in one]) for one in seen)
                )
                yield Violation(RESULT_DIFFERS.name, "differs-in-batch", said)
                return


def _options(rng: Random, api: PoolingApi) -> Json:
    """OpenAI's client asks for base64."""
    is_packed = isinstance(api, EmbeddingsApi) and rng.random() < 0.5
    return {"encoding_format": "base64"} if is_packed else {}


def _embeds(request: Request) -> bool:
    return isinstance(api_at(request.path), EmbeddingsApi)


def tolerance_of(api: Api) -> float:
    return _VECTOR_TOLERANCE if isinstance(api, EmbeddingsApi) else _SCORE_TOLERANCE


def _results(turn: Turn) -> dict[str, list[float]]:
    texts = sequence(turn.request.body.get(api_at(turn.request.path).prompt_fields[-1]))
    pairs = zip(texts, turn.answer.vectors if turn.answer else (), strict=False)
    return {text: vector for text, vector in pairs if vector}


def _gaps(turns: list[Turn], text: str) -> list[float]:
    """Between each two results for the text, as a share of their size."""
    # A score may be a probability or a logit.
    least = 0.0 if _embeds(turns[0].request) else 1.0
    vectors = filter(None, (_results(turn).get(text) for turn in turns))
    return [
        math.dist(a, b) / (max(least, math.hypot(*a), math.hypot(*b)) or 1)
        if len(a) == len(b)
        else math.inf
        for a, b in combinations(vectors, 2)
    ]
