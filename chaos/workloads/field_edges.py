"""The edges of one request field, made from its type."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from typing import Any

from chaos.core.request_fields import RequestField
from chaos.protocol import api_at
from chaos.wire import Profile
from chaos.workloads import edge_values as values
from chaos.workloads import prompts, toolbox
from chaos.workloads.base import CHAT, COMPLETIONS
from chaos.workloads.edges import ANSWER_TOKENS, Edge, EdgeSpan, sizes, spelled
from chaos.workloads.fields import Json

MAX_CHOICES, MAX_LOGPROBS, MAX_IDS, MAX_ITEMS, MAX_TEXT = 129, 1025, 300_000, 4097, 65_537
# Compiling a grammar takes time that grows faster than its size.
_MAX_GRAMMAR_PARTS = 257
# A server keeps a stored response for good, and one in the background outlives its client.
_NEVER_SENT = ("store", "background")
_NAMES_A_PLACE = re.compile(
    r"(^|[._])(ur[il]|path|file|dir|host|port|endpoint|address|webhook|callback)s?($|[._])"
)
_MULTIPLIES = re.compile(r"(^|\.)(n|best_of|num_\w+|\w*(width|samples|sequences))$")
_BUDGETS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_GRAMMARS = ("structured_outputs", "response_format", "text", "tools")
_CONSTRAINTS = ("json", "regex", "choice", "grammar", "json_object", "structural_tag")
_FIRST_ID, _HUGE = 5, 2**30


def field_edges(profile: Profile, path: str, field: RequestField) -> Iterator[Edge]:
    """The first is the field's plain value, which pairs are made of."""
    if field.name not in _NEVER_SENT and not _NAMES_A_PLACE.search(field.name):
        yield from _Maker(profile, path, field).edges()


class _Maker:
    def __init__(self, profile: Profile, path: str, field: RequestField) -> None:
        self._profile, self._path, self._field = profile, path, field
        self._vocabulary = profile.vocabulary or profile.token_ids

    def edges(self) -> Iterator[Edge]:
        field = self._field
        plain = self._collection(3) if field.holder else field.plain
        yield self._of_value(plain, EdgeSpan.FIRST)._replace(is_for_each_api=True)
        yield from self._lengths()
        if field.kind == "integer" and not field.holder:
            yield from self._numbers()
        extremes = [] if field.choices else values.EXTREMES.get(field.kind, [])
        for stage, some in (
            (EdgeSpan.EXTREMES, self._holding(extremes)),
            (EdgeSpan.VALUES, self._odd_values()),
            (EdgeSpan.REST, values.WRONG_TYPES),
        ):
            yield from (self._of_value(value, stage) for value in some if self._is_safe(value))

    def _lengths(self) -> Iterator[Edge]:
        field = self._field
        make: Callable[[int], Any] = self._collection
        unit = "items" if field.holder == "list" else "entries"
        early, late = EdgeSpan.FIRST, EdgeSpan.LENGTHS
        if not field.holder:
            if field.kind != "string" or field.choices:
                return
            make, unit, early, late = _text, "characters", EdgeSpan.VALUES, EdgeSpan.REST
        elif field.name == "prompt" and field.kind == "integer":
            return  # The prompt's length has edges of its own.
        most = self._longest()
        yield from self._series(unit, make, most, early, late)
        if field.holder == "list" and field.kind in ("integer", "string") and not field.choices:
            item = self._item(0)
            yield from self._series("equal items", lambda n: [item] * n, most, EdgeSpan.REST, None)
        if field.holder == "list" and field.kind == "string" and not field.choices:
            unit = "characters in one item"
            yield from self._series(
                unit, lambda n: [_text(n)], MAX_ITEMS, EdgeSpan.VALUES, EdgeSpan.REST
            )

    def _series(
        self,
        unit: str,
        make: Callable[[int], Any],
        most: int,
        early: EdgeSpan,
        late: EdgeSpan | None,
    ) -> Iterator[Edge]:
        # A list that is too long is so whatever its items are.
        series = unit.removeprefix("equal ")
        for size, is_first in sizes(self._profile, self._field.lengths, most):
            if stage := early if is_first else late:
                build = partial(self._with_size, make, size)
                label = f"{size} {unit}"
                yield Edge(self._field.name, label, self._path, stage, build, series, size)

    def _numbers(self) -> Iterator[Edge]:
        for size, is_first in sizes(self._profile, self._field.limits, 2**64):
            if self._is_safe(size):
                yield self._of_value(size, EdgeSpan.VALUES if is_first else EdgeSpan.REST)

    def _odd_values(self) -> Iterator[Any]:
        field = self._field
        ids = [*values.INTEGERS, *(self._vocabulary + step for step in (-1, 0, 1))]
        near_limits = [limit + step for limit in field.limits for step in (-1e-6, 0, 1e-6)]
        by_kind: dict[str, list[Any]] = {
            "boolean": [True, False],
            "integer": ids if field.holder else values.INTEGERS,
            "number": [*values.FLOATS, *near_limits],
            "string": list(field.choices) or values.TEXTS,
        }
        yield from self._holding(by_kind.get(field.kind, []))
        if field.holder == "map" and field.kind == "number":
            yield from ({str(key): 1} for key in (*ids, "", "x"))

    def _holding(self, items: list[Any]) -> list[Any]:
        """Each item as the field's value, or as the only one in it."""
        if self._field.holder == "list":
            return [[], *([item] for item in items)]
        return [{str(_FIRST_ID): item} for item in items] if self._field.holder else items

    def _is_safe(self, value: object) -> bool:
        """Not a count that would make a server that accepts it allocate much."""
        name = self._field.name
        if not isinstance(value, int) or self._field.holder:
            return True
        if _MULTIPLIES.search(name):
            return value <= MAX_CHOICES
        # -1 asks for the whole vocabulary at every position.
        return "logprobs" not in name or not (value == -1 or MAX_LOGPROBS < value < _HUGE)

    def _longest(self) -> int:
        field = self._field
        if field.name.partition(".")[0] in _GRAMMARS:
            return _MAX_GRAMMAR_PARTS if field.holder else MAX_ITEMS
        if not field.holder:
            return MAX_TEXT
        if field.name == "prompt":
            return MAX_CHOICES
        if field.kind in ("integer", "number"):
            return min(MAX_IDS, max(MAX_ITEMS, self._vocabulary + 1))
        return MAX_ITEMS

    def _collection(self, size: int) -> list[Any] | Json:
        if self._field.holder == "list":
            return [self._item(index) for index in range(size)]
        # Keys are token ids, which any other map takes as names.
        return {str(self._id(index)): self._field.plain for index in range(size)}

    def _item(self, index: int) -> Any:
        field = self._field
        if field.choices:
            return field.choices[index % len(field.choices)]
        if field.kind == "integer":
            return self._id(index)
        if field.kind == "string":
            return f"{prompts.WORDS[index % len(prompts.WORDS)]}{index}"
        if field.name in ("messages", "input"):
            return {"role": "assistant" if index % 2 else "user", "content": "Hi"}
        if field.name == "tools":
            offer = toolbox.for_chat if self._path == CHAT else toolbox.for_responses
            return offer([toolbox.CLOCK | {"name": f"tool{index}"}])["tools"][0]
        return [self._id(index)] if field.kind == "array" else field.plain

    def _id(self, index: int) -> int:
        return (_FIRST_ID + index) % self._vocabulary

    def _of_value(self, value: Any, stage: EdgeSpan) -> Edge:
        edge = Edge(self._field.name, spelled(value), self._path, stage, partial(self._with, value))
        if type(value) is not int:
            return edge
        # Sizes and overflows are different defects, and neither should wait for the other.
        series = "negative" if value < 0 else "huge" if value >= _HUGE else "positive"
        return edge._replace(series=series, size=abs(value))

    def _with_size(self, make: Callable[[int], Any], size: int) -> Json:
        return self._with(make(size))

    def _with(self, value: Any) -> Json:
        field = self._field
        return field.beside | _enablers(self._path, field.name, value) | {field.name: value}


def _text(size: int) -> str:
    return "".join(islice(cycle("the river and a stone "), size))


def _enablers(path: str, name: str, value: Any) -> Json:
    """What a field needs beside it to take effect, and what keeps its answer short."""
    outer, _, inner = name.partition(".")
    budget = api_at(path).budget_fields[-1]
    if name in _BUDGETS:
        return {"stop": [" ", "e", "a", "t"]}
    if name == "min_tokens" and type(value) is int and ANSWER_TOKENS < value <= MAX_CHOICES:
        return {budget: value}
    if name == "top_logprobs":
        return {"logprobs": True} if path == CHAT else {"include": ["message.output_text.logprobs"]}
    if name == "logprob_token_ids":
        count = len(value) if isinstance(value, list) else 1
        return {"logprobs": min(count, MAX_LOGPROBS) if path == COMPLETIONS else True}
    if name == "prompt_logprobs":
        return {"stream": False, "stream_options": None}
    if name == "continue_final_message":
        begun = [*prompts.user_says("Hi"), {"role": "assistant", "content": "Well,"}]
        return {"add_generation_prompt": False, "messages": begun}
    if outer == "stream_options":
        return {"stream": True}
    if outer in ("tool_choice", "parallel_tool_calls"):
        return (toolbox.for_chat if path == CHAT else toolbox.for_responses)([toolbox.CLOCK])
    if outer == "structured_outputs" and inner and inner not in _CONSTRAINTS:
        return {"structured_outputs.json": {"type": "object"}}
    return {}
