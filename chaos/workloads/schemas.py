"""JSON schemas that every structured-output backend accepts."""

from random import Random

from chaos.workloads.fields import Json
from chaos.workloads.prompts import WORDS

_LITERALS = ("red", "dark red", "café", "你好", "a-b", "42")
BOUNDED: tuple[Json, ...] = (
    {"type": "integer", "minimum": 1, "maximum": 30},
    {"type": "integer", "minimum": -40, "maximum": -3},
    {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 3},
    {"type": "string", "pattern": "^[a-z]{2,6}$"},
)


def closed(**properties: Json) -> Json:
    """An object as `strict` wants it: every property required, and no others."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def one_of(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


def random_object(rng: Random, depth: int = 2, bounds: bool = False) -> Json:
    names = rng.sample(WORDS, rng.randint(1, 3))
    return closed(**{name: _value(rng, depth - 1, bounds) for name in names})


def with_reference(schema: Json) -> Json:
    """The same shape one level down, reached through `$ref`."""
    return {**closed(item={"$ref": "#/$defs/item"}), "$defs": {"item": schema}}


def _value(rng: Random, depth: int, bounds: bool) -> Json:
    kinds = ["string", "integer", "number", "boolean", "enum", "optional"]
    kinds += ["object", "array"] * (depth > 0) + ["bounded"] * (2 * bounds)
    match kind := rng.choice(kinds):
        case "enum":
            return one_of(*rng.sample(_LITERALS, 3))
        case "optional":
            return {"anyOf": [{"type": rng.choice(("string", "integer"))}, {"type": "null"}]}
        case "object":
            return random_object(rng, depth, bounds)
        case "array":
            return {"type": "array", "items": _value(rng, depth - 1, bounds)}
        case "bounded":
            return dict(rng.choice(BOUNDED))
    return {"type": kind}
