"""Structured outputs: text that fits a request's schema, choice, regex or grammar."""

from collections.abc import Callable
from functools import partial
from random import Random

from chaos.mock.bodies import Body, StructuredOutputs, decode
from chaos.mock.events import Json
from chaos.mock.refusal import require
from chaos.mock.structured.grammar import grammar_as_regex
from chaos.mock.structured.regex import example_match
from chaos.mock.structured.schema import example_json

ConstrainedText = Callable[[Random], str]
_ANY_OBJECT: Json = {"type": "object", "properties": {"answer": {"type": "string"}}}


def constraint_of(body: Body, old_fields: bool) -> ConstrainedText | None:
    """A release silently ignores the other generation's fields, and so does the mock."""
    wanted = body.response_format
    if wanted and wanted.type == "json_object":
        return partial(example_json, _ANY_OBJECT)
    if wanted and wanted.type == "json_schema":
        schema = wanted.schema if wanted.json_schema is None else wanted.json_schema.get("schema")
        require(schema is not None, "A json_schema format needs a schema.", "response_format")
        return partial(example_json, schema)
    asked = body.structured_outputs
    if old_fields:
        old = (body.guided_json, body.guided_regex, body.guided_choice, body.guided_grammar)
        asked = StructuredOutputs(*old) if any(field is not None for field in old) else None
    return None if asked is None else _constraint(asked)


def _constraint(asked: StructuredOutputs) -> ConstrainedText:
    kinds = (asked.json, asked.regex, asked.choice, asked.grammar, asked.json_object or None)
    given = [kind for kind in kinds if kind is not None]
    require(len(given) == 1, "Give exactly one kind of constraint.", "structured_outputs")
    require(given[0] not in ("", []), "The constraint cannot be empty.", "structured_outputs")
    if choices := asked.choice:
        return lambda random: random.choice(choices)
    if asked.regex:
        return partial(example_match, asked.regex)
    if asked.grammar:
        return partial(example_match, grammar_as_regex(asked.grammar))
    if isinstance(asked.json, str):
        return partial(example_json, decode(asked.json, dict))
    return partial(example_json, asked.json or _ANY_OBJECT)
