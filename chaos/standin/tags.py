"""Text that fits a structural tag, which is how vLLM describes a model's tool calls."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from .instance import instance_of
from .prose import sentence
from .tools import OfferedTool, arguments_for, how_many_calls

_LONGEST_TEXT = 100_000
_MALFORMED = (AttributeError, LookupError, RecursionError, TypeError, ValueError)
_LISTS = ("triggered_tags", "tags_with_separator")
# One argument in each of xgrammar's styles, and what goes between two.
_DSML = (
    '<｜DSML｜{0}parameter name="{{key}}" string="{{is_text}}">{{value}}</｜DSML｜{0}parameter>\n'
)
_STYLES = {
    "qwen_xml": ("<parameter={key}>\n{value}\n</parameter>", "\n"),
    "glm_xml": ("<arg_key>{key}</arg_key><arg_value>{value}</arg_value>", ""),
    "minimax_xml": ('<parameter name="{key}">{value}</parameter>\n', ""),
    "deepseek_xml": (_DSML.format(""), ""),
    "deepseek_v4_1_xml": (_DSML.format(" "), ""),
}


class _UnwritableError(Exception):
    """Only the grammar's bitmask can show the way on."""


class TagWriter:
    """`tools` give the schemas that a tag leaves out, as it does for one that is not strict."""

    def __init__(
        self,
        tools: Sequence[OfferedTool],
        rng: Random,
        first_id: int = 0,
        oddness: Callable[[str], int] = lambda begin: 0,
    ) -> None:
        self._tools = sorted(tools, key=lambda tool: -len(tool.name))
        self._rng = rng
        self._next_id = first_id
        self._oddness = oddness
        self._tool: OfferedTool | None = None
        self._text = ""

    def write(self, form: object) -> tuple[str, bool]:
        """As much as can be written ahead, and whether that is all of it."""
        try:
            self._format(form)
        except (_UnwritableError, *_MALFORMED):
            return self._text, False  # A client may send a tag of its own.
        return self._text, True

    def _add(self, text: str) -> None:
        self._text += text
        if len(self._text) > _LONGEST_TEXT:
            raise _UnwritableError

    def _format(self, form: Any) -> None:
        kind = form.get("type", "tag")
        if kind == "tag":
            self._tag(form)
        elif kind in _LISTS:
            self._list(form)
        elif kind == "json_schema":
            self._value(form["json_schema"], form.get("style", "json"))
        elif kind == "sequence":
            for element in form["elements"]:
                self._format(element)
        elif kind == "or":
            self._format(self._one_of(form["elements"]))
        elif kind in ("optional", "star", "plus"):
            self._repeated(form["content"], kind)
        elif kind == "const_string":
            self._add(form["value"])
        elif kind == "any_text":
            self._add(sentence(self._rng, self._rng.randint(2, 8)))
        elif kind == "regex" and form["pattern"] == r"\d+":  # Kimi numbers its calls.
            self._add(str(self._next_id))
            self._next_id += 1
        else:
            raise _UnwritableError

    def _tag(self, tag: Any) -> None:
        begin, end = tag["begin"], tag["end"]
        self._tool = next((tool for tool in self._tools if tool.name in begin), self._tool)
        self._add(begin)
        self._format(tag["content"])
        self._add(min(end, key=len) if isinstance(end, list) else end)

    def _list(self, form: Any) -> None:
        # One section holds all the calls.
        is_section = form["tags"][0]["content"].get("type") in _LISTS
        count = 1 if is_section or form.get("stop_after_first") else how_many_calls(self._rng)
        for place in range(count):
            self._add(form.get("separator", "\n") if place else "")
            self._tag(self._one_of(form["tags"]))

    def _repeated(self, content: Any, kind: str) -> None:
        if kind != "optional" and content.get("type") == "or":
            # GLM's arguments, of which each is due once.
            for element in content["elements"]:
                self._format(element)
        elif kind == "plus" or not self._oddness(_opening(content)):
            self._format(content)

    def _one_of(self, forms: Sequence[Any]) -> Any:
        least = min(self._oddness(_opening(form)) for form in forms)
        return self._rng.choice([form for form in forms if self._oddness(_opening(form)) == least])

    def _value(self, schema: object, style: str) -> None:
        if isinstance(schema, dict) and schema:
            value = instance_of(schema, self._rng)
        else:
            value = arguments_for(self._tool, self._rng) if self._tool else {}
        if style == "json":
            self._add(json.dumps(value, ensure_ascii=False))
        elif isinstance(value, dict):
            pattern, gap = _STYLES[style]
            self._add(gap.join(_argument(pattern, key, each) for key, each in value.items()))


def _opening(form: Any) -> str:
    first = form["elements"][0] if form.get("type") == "sequence" else form
    return str(first.get("begin", ""))


def _argument(pattern: str, key: str, value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return pattern.format(key=key, value=text, is_text=json.dumps(isinstance(value, str)))
