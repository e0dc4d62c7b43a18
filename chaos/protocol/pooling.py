"""The endpoints of models that generate no text: embeddings, scores, rankings and classes."""

import base64
import math
import struct
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, ClassVar

from msgspec import Raw, Struct
from msgspec.json import Decoder

from chaos.protocol.api import Api, FeatureProbe, Json
from chaos.protocol.errors import error_in
from chaos.protocol.kinds import POOLING
from chaos.protocol.model import Answer, Traits, Usage
from chaos.protocol.reader import Reader
from chaos.protocol.request import mapping, sequence, whole
from chaos.protocol.usage import check_sum
from chaos.protocol.violations import quote

_FORMATS = {"float32": "f", "float16": "e"}
_BYTE_ORDERS = {"native": "<", "little": "<", "big": ">"}


class _Item(Struct, gc=False):
    """vLLM writes NaN as null."""

    index: int
    embedding: list[float | list[Raw] | None] | str | None = None
    score: float | None = None
    relevance_score: float | None = None
    probs: list[float | None] | None = None
    num_classes: int | None = None
    document: Any = None


class _Counts(Struct, gc=False):
    total_tokens: int
    prompt_tokens: int | None = None


class _Reply(Struct, gc=False):
    data: list[_Item] | None = None
    results: list[_Item] | None = None
    usage: _Counts | None = None
    error: Any = None
    object: Any = None


_REPLY = Decoder(_Reply)


def count_of(value: object) -> int | None:
    """How many inputs a field holds. A list of token ids or of messages is one."""
    if isinstance(value, str | Mapping):
        return 1
    if not (items := sequence(value)):
        return None
    return 1 if isinstance(items[0], int) or "role" in mapping(items[0]) else len(items)


class PoolingReader(Reader):
    """One result for each input, in the order of the inputs."""

    # A request has one of these, and maybe one of the queries.
    input_fields: ClassVar[tuple[str, ...]] = ("input", "messages")
    query_fields: ClassVar[tuple[str, ...]] = ()

    def __init__(self, body: Mapping[str, Any], traits: Traits) -> None:
        # These endpoints ignore `stream`.
        super().__init__({}, traits)
        self._request = body
        counts = [count_of(body.get(name)) for name in self.input_fields]
        queries = [count_of(body.get(name)) or 1 for name in self.query_fields]
        self._inputs = max(*filter(None, counts), *queries, 1) if any(counts) else 0
        self._answer = Answer()

    def answer(self) -> Answer:
        return self._answer

    def _values(self, item: _Item) -> list[float | None] | None:
        """None if they come in a form that is not read."""
        raise NotImplementedError

    def _take(self, data: bytes, name: bytes) -> None:
        if not self._inputs:
            # It is another service's endpoint of the same name, or a request that makes no sense.
            super()._take(data, name)
        elif (reply := self._decode(_REPLY, data)) is None:
            return
        elif reply.error or reply.object == "error":
            self._fail(error_in(data))
        else:
            self.token_times.append(self._now)
            items = reply.data or reply.results or []
            if self._are_in_place(items):
                self._answer = Answer(usage=self._usage(reply.usage), vectors=self._vectors(items))

    def _flag(self, detail: str, sentence: str) -> None:
        self._flags.add(POOLING.name, detail, sentence)

    def _has_count(self, items: list[_Item], due: int) -> bool:
        if len(items) != due:
            self._flag("wrong-count", f"{len(items)} results came where {due} were due.")
        return len(items) == due

    def _are_in_place(self, items: list[_Item]) -> bool:
        if not self._has_count(items, self._inputs):
            return False
        for place, item in enumerate(items):
            if item.index != place:
                self._flag("out-of-order", f"Result {place} has the index {item.index}.")
                return False
        return True

    def _vectors(self, items: list[_Item]) -> list[list[float]]:
        vectors: list[list[float]] = [[] for _ in range(self._inputs)]
        sizes = set()
        for item in items:
            if (values := self._values(item)) is None:
                continue
            numbers = [value for value in values if value is not None and math.isfinite(value)]
            if len(numbers) < len(values):
                self._flag("not-finite", f"Result {item.index} has a null, NaN or infinite value.")
            vectors[item.index] = numbers
            sizes.add(len(values))
        if len(sizes) > 1 or 0 in sizes:
            self._flag("wrong-dimension", f"The results have {sorted(sizes)} values.")
        return vectors

    def _usage(self, counts: _Counts | None) -> Usage | None:
        """Gateways leave it out of all but embeddings."""
        if counts is None:
            return None
        prompt = counts.total_tokens if counts.prompt_tokens is None else counts.prompt_tokens
        check_sum(self._flags, prompt, 0, counts.total_tokens)
        return Usage(prompt, 0)


class EmbeddingsReader(PoolingReader):
    def _read(self, data: bytes, name: bytes) -> None:
        if self._request.get("encoding_format") in ("bytes", "bytes_only"):
            self.token_times.append(self._now)
        else:
            super()._read(data, name)

    def _values(self, item: _Item) -> list[float | None] | None:
        given = item.embedding or []
        if given and isinstance(given[0], list):
            return None  # A late-interaction model has a vector for each token.
        values: list[float | None] | None
        if isinstance(given, str):
            values = self._unpacked(given)
        else:
            values = [None if isinstance(value, list) else value for value in given]
        if values and (asked := whole(self._request.get("dimensions"))) and len(values) != asked:
            self._flag("wrong-dimension", f"An embedding has {len(values)} values, not {asked}.")
        if values and values.count(0) == len(values):
            self._flag("zero-vector", f"Embedding {item.index} is all zeros.")
        return values

    def _unpacked(self, text: str) -> list[float | None] | None:
        kind = _FORMATS.get(str(self._request.get("embed_dtype", "float32")))
        order = _BYTE_ORDERS.get(str(self._request.get("endianness")), "<")
        if kind is None:
            return None
        try:
            data = base64.b64decode(text, validate=True)
            return list(struct.unpack(f"{order}{len(data) // struct.calcsize(kind)}{kind}", data))
        except (ValueError, struct.error):
            self._flag("bad-base64", f"{quote(text)} is not whole numbers in base64.")
            return None

    def _usage(self, counts: _Counts | None) -> Usage | None:
        usage = super()._usage(counts)
        if usage is None or usage.prompt_tokens == 0:
            self._flags.add("usage", "missing", "The response counts no prompt tokens.")
        return usage


class ScoreReader(PoolingReader):
    input_fields = ("text_2", "data_2", "documents", "items")
    query_fields = ("text_1", "data_1", "queries")

    def _values(self, item: _Item) -> list[float | None]:
        return [item.score]


class RerankReader(PoolingReader):
    """The best documents, best first."""

    input_fields = ("documents",)

    def _values(self, item: _Item) -> list[float | None]:
        return [item.relevance_score]

    def _are_in_place(self, items: list[_Item]) -> bool:
        due = min(self._inputs, whole(self._request.get("top_n")) or self._inputs)
        if not self._has_count(items, due):
            return False
        indexes = [item.index for item in items]
        if len(set(indexes).intersection(range(self._inputs))) < due:
            self._flag("wrong-index", f"{self._inputs} documents got the indexes {indexes}.")
            return False
        scores = [item.relevance_score for item in items if item.relevance_score is not None]
        if any(later > earlier for earlier, later in pairwise(scores)):
            self._flag("out-of-order", f"The scores do not fall: {scores}.")
        documents = sequence(self._request["documents"]) or [self._request["documents"]]
        for item in items:
            sent, echoed = documents[item.index], mapping(item.document).get("text")
            if isinstance(sent, str) and isinstance(echoed, str) and echoed != sent:
                self._flag("wrong-document", f"Document {item.index} came back as {quote(echoed)}.")
        return True


class ClassifyReader(PoolingReader):
    def _values(self, item: _Item) -> list[float | None]:
        values = item.probs or []
        if item.num_classes not in (None, len(values)):
            self._flag("wrong-dimension", f"{item.num_classes} classes have {len(values)} values.")
        return values


class PoolingApi(Api):
    """Its last prompt field holds the inputs. A field before that holds the query."""

    reply_shape = "results"
    probe_fields: ClassVar[Json] = {}

    def batch(self, query: str, inputs: str | list[str]) -> Json:
        *first, last = self.prompt_fields
        return dict.fromkeys(first, query) | {last: inputs}

    def prompt(self, text: str) -> Json:
        return self.batch(text, [text])

    def may_be_silent(self, body: Mapping[str, Any]) -> bool:
        return False

    def probes(self) -> Iterator[FeatureProbe]:
        remedy = f"Serve a model that has {self.path}."
        generative = ("chat", "completions")
        yield FeatureProbe(
            self.name, self.path, self.probe_fields, remedy, unexpected_with=generative
        )


class EmbeddingsApi(PoolingApi):
    name = "embeddings"
    summary = "OpenAI's embeddings."
    path = "/v1/embeddings"
    reader = EmbeddingsReader
    prompt_fields = ("input",)
    distinct_fields = ("encoding_format", "dimensions")
    liveness_rank = 10
    # A model with a vector for each token refuses this, and is tested by its scores instead.
    probe_fields = {"encoding_format": "base64"}

    def fit(self, body: Mapping[str, Any]) -> int:
        is_chat = "messages" in body and any(name in body for name in self.distinct_fields)
        return 2 if is_chat else super().fit(body)


class ScoreApi(PoolingApi):
    name = "score"
    summary = "vLLM's scores for pairs of texts."
    path = "/score"
    reader = ScoreReader
    prompt_fields = ("text_1", "text_2")
    liveness_rank = 11

    def fit(self, body: Mapping[str, Any]) -> int:
        names = ScoreReader.query_fields, ScoreReader.input_fields
        return int(all(body.keys() & some for some in names))


class RerankApi(PoolingApi):
    name = "rerank"
    summary = "Documents ranked for a query, as Jina and Cohere do."
    path = "/rerank"
    reader = RerankReader
    prompt_fields = ("query", "documents")
    liveness_rank = 12


class ClassifyApi(PoolingApi):
    name = "classify"
    summary = "vLLM's class probabilities."
    path = "/classify"
    reader = ClassifyReader
    prompt_fields = ("input",)
    liveness_rank = 13


class RawPoolingApi(PoolingApi):
    """Only to tell whether the server lives, since the shape of a result depends on the model."""

    name = "pooling"
    summary = "vLLM's raw outputs, as of a reward model or a tagger."
    path = "/pooling"
    prompt_fields = ("input",)
    liveness_rank = 14

    def fit(self, body: Mapping[str, Any]) -> int:
        return 2 if "input" in body and "task" in body else 0


# Those whose results are checked.
POOLING_APIS = (EmbeddingsApi(), ScoreApi(), RerankApi(), ClassifyApi())
