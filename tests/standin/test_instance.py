import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaos.standin.instance import instance_of


@pytest.mark.parametrize(
    ("schema", "fits"),
    [
        ({"type": "integer", "exclusiveMinimum": 3, "maximum": 5}, lambda v: v in (4, 5)),
        ({"type": "integer", "maximum": -500, "multipleOf": 7}, lambda v: v <= -500 and v % 7 == 0),
        ({"type": "number", "minimum": 0.01, "maximum": 0.02}, lambda v: 0.01 <= v <= 0.02),
        ({"type": "string", "minLength": 9, "maxLength": 10}, lambda v: len(v) in (9, 10)),
        ({"type": ["boolean", "null"]}, lambda v: v is None or isinstance(v, bool)),
        ({"items": {"enum": [1, 2]}, "minItems": 3}, lambda v: len(v) == 3 and {*v} <= {1, 2}),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"const": "x"}}}, lambda v: v == "x"),
        ({"anyOf": [{"const": 1}, {"type": "null"}]}, lambda v: v in (1, None)),
        (
            {"allOf": [{"properties": {"a": {"const": 1}}}, {"required": ["a"]}]},
            lambda v: v == {"a": 1},
        ),
    ],
)
def test_values_fit(schema, fits):
    assert all(fits(instance_of(schema, Random(seed))) for seed in range(30))


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}}, "required": ["a", "b"]},
        {"items": {"$ref": "#"}, "minItems": 10**12},
        {"type": "string", "minLength": 10**12},
    ],
)
def test_endless_schemas_give_bounded_values(schema):
    assert len(json.dumps(instance_of(schema, Random(0)))) < 20_000


KEYWORDS = "type properties required items enum $ref anyOf allOf minimum multipleOf minItems format"
NAMES = st.sampled_from([*KEYWORDS.split(), "object", "array", "number", "#"])
JUNK = st.recursive(
    st.none() | st.floats() | st.integers() | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, database=None, max_examples=150, deadline=None)
@given(JUNK)
def test_any_json_as_a_schema_gives_json(schema):
    assert json.dumps(instance_of(schema, Random(0)))
