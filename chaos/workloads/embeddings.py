import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from random import Random

from chaos.protocol import Answer, Api, Violation, api_at
from chaos.protocol.kinds import RESULT_DIFFERS
from chaos.protocol.pooling import POOLING_APIS, ClassifyApi, EmbeddingsApi, PoolingApi, RerankApi
from chaos.protocol.request import sequence
from chaos.util.text import shorten
from chaos.wire import Profile
from chaos.workloads import prompts
from chaos.workloads.base import Request, Session, Turn, Verify, Workload
from chaos.workloads.fields import Json

# Of an embedding's length, which is a cosine of 0.99. Rounding in 16 bits moves it far less.
_VECTOR_TOLERANCE = 0.15
# A probability near 0.5 magnifies the rounding of its logit.
_SCORE_TOLERANCE = 0.3
# Some embedding models give any two texts a cosine of over 0.75.
_COSINE_TOLERANCE = 0.1
# A sure classifier gives all texts nearly one result, so the tolerance also stands for 2 nats.
_PER_NAT, _LEAST_PROBABILITY = _SCORE_TOLERANCE / 2, 1e-4
# So many texts do not get one score by rounding.
_MANY = 12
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
            if not answer or max(_gaps(turns, text), default=0) <= tolerance_of(api, self.profile):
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
        # Dummy weights may drown the text.
        if _are_constant(request, list(results.values())) and not self.profile.random_weights:
            said = f"{len(results)} different texts got the very same result."
            yield Violation(RESULT_DIFFERS.name, "same-for-all", said)
        turns, tolerance = (
            [*earlier, Turn(request, answer)],
            tolerance_of(api_at(request.path), self.profile),
        )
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


def _are_constant(request: Request, results: list[list[float]]) -> bool:
    if len(results) < (3 if _embeds(request) else _MANY) or len(set(map(tuple, results))) > 1:
        return False
    # A classifier may be sure of them all. A score must at least tell the query from the rest.
    return not (isinstance(api_at(request.path), ClassifyApi) and set(results[0]) <= {0, 1})


def tolerance_of(api: Api, profile: Profile) -> float:
    if isinstance(api, EmbeddingsApi):
        return _VECTOR_TOLERANCE
    is_cosine = EmbeddingsApi.name in profile.features and ClassifyApi.name not in profile.features
    return _COSINE_TOLERANCE if is_cosine else _SCORE_TOLERANCE


def _results(turn: Turn) -> dict[str, list[float]]:
    texts = sequence(turn.request.body.get(api_at(turn.request.path).prompt_fields[-1]))
    pairs = zip(texts, turn.answer.vectors if turn.answer else (), strict=False)
    return {text: vector for text, vector in pairs if vector}


def _gaps(turns: list[Turn], text: str) -> list[float]:
    """Between each two results for the text, as a share of their size."""
    vectors = filter(None, (_results(turn).get(text) for turn in turns))
    return [_gap(a, b, _embeds(turns[0].request)) for a, b in combinations(vectors, 2)]


def _gap(a: list[float], b: list[float], are_embeddings: bool) -> float:
    if len(a) != len(b):
        return math.inf
    # A score may be a probability or a logit.
    gap = math.dist(a, b) / (max(not are_embeddings, math.hypot(*a), math.hypot(*b)) or 1)
    if are_embeddings or not all(min(one) >= 0 and abs(sum(one) - 1) < 0.01 for one in (a, b)):
        return gap
    logs = ([math.log(max(p, _LEAST_PROBABILITY)) for p in one] for one in (a, b))
    return max(gap, _PER_NAT * max(abs(x - y) for x, y in zip(*logs, strict=True)))
