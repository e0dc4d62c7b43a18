"""JSON that fits a schema. A keyword that the mock cannot honour is refused, never ignored."""

import json
import math
from random import Random
from typing import Any

from chaos.mock.events import Json
from chaos.mock.refusal import RefusalError, require
from chaos.mock.structured.regex import example_match

MAX_DEPTH = 32
MAX_VALUES = 2000
MAX_STRING_LENGTH = 4096
MAX_CHARACTERS = 2**18
_OPTIONAL_DEPTH = 4  # Deeper than this only what is required appears, so recursion ends.
_UNSUPPORTED = {
    *("not", "if", "contains", "patternProperties", "propertyNames", "minProperties"),
    *("maxProperties", "dependentRequired", "dependentSchemas", "uniqueItems"),
}
_FORMATS = {
    "date": "2024-05-17",
    "time": "09:30:00Z",
    "date-time": "2024-05-17T09:30:00Z",
    "email": "user@example.com",
    "uri": "https://example.com/",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}


def example_json(schema: Any, random: Random) -> str:
    try:
        value = _SchemaWriter(schema, random).value(schema, 0)
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        # Any keyword can hold a value of the wrong type, or bounds that nothing fits.
        raise RefusalError(f"Invalid JSON schema: {type(error).__name__}: {error}") from None


class _SchemaWriter:
    def __init__(self, root: Any, random: Random) -> None:
        self._root = root
        self._random = random
        self._values = 0
        self._characters = 0

    def value(self, schema: Any, depth: int) -> Any:
        self._values += 1
        require(depth <= MAX_DEPTH, f"The schema nests deeper than {MAX_DEPTH} levels.")
        require(self._values <= MAX_VALUES, f"The schema asks for over {MAX_VALUES} values.")
        schema = {} if schema is True else schema
        unsupported = sorted(key for key in _UNSUPPORTED if schema.get(key, False) is not False)
        require(not unsupported, f"The mock does not support {unsupported} in a schema.")
        if "const" in schema:
            return self._counted(schema["const"])
        if "enum" in schema:
            return self._counted(self._random.choice(schema["enum"]))
        if (inner := self._indirect(schema, depth)) is not None:
            return self.value(inner, depth + 1)
        kind = schema.get("type", "object" if "properties" in schema else "string")
        match self._random.choice(kind) if isinstance(kind, list) else kind:
            case "object":
                return self._object(schema, depth)
            case "array":
                return self._array(schema, depth)
            case "string":
                return self._counted(self._string(schema))
            case "integer" | "number" as numeric:
                return self._number(schema, whole=numeric == "integer")
            case "boolean":
                return self._random.random() < 0.5
            case "null":
                return None
        raise RefusalError(f"Invalid JSON schema: unknown type {kind!r}.")

    def _counted(self, value: Any) -> Any:
        self._characters += len(str(value))
        require(self._characters <= MAX_CHARACTERS, "The schema asks for too long an answer.")
        return value

    def _indirect(self, schema: Json, depth: int) -> Any:
        if "$ref" in schema:
            start, *path = schema["$ref"].split("/")
            require(start == "#", "Only local references are supported in a schema.")
            target = self._root
            for key in path:
                target = target[key]
            return target
        for keyword in ("anyOf", "oneOf", "allOf"):
            if keyword in schema:
                branches = schema[keyword]
                require(keyword != "allOf" or len(branches) == 1, "allOf must have one member.")
                if depth >= _OPTIONAL_DEPTH:
                    branches = [b for b in branches if "$ref" not in b] or branches
                rest = {key: value for key, value in schema.items() if key != keyword}
                return rest | self._random.choice(branches)
        return None

    def _object(self, schema: Json, depth: int) -> Json:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        names = [name for name in properties if depth < _OPTIONAL_DEPTH or name in required]
        names += [name for name in required if name not in properties]
        other = schema.get("additionalProperties", True)
        return {
            name: self.value(properties.get(name, other), depth + 1)
            for name in self._counted(names)
        }

    def _array(self, schema: Json, depth: int) -> list[Any]:
        prefix, items = schema.get("prefixItems", []), schema.get("items", True)
        least = schema.get("minItems", 0)
        extra = self._random.randint(1, 2) if items and depth < _OPTIONAL_DEPTH else 0
        length = min(max(least, len(prefix), extra), schema.get("maxItems", MAX_VALUES))
        require(length >= least, "Invalid JSON schema: no array length fits.")
        return [
            self.value(prefix[i] if i < len(prefix) else items, depth + 1) for i in range(length)
        ]

    def _string(self, schema: Json) -> str:
        least, most = schema.get("minLength", 0), schema.get("maxLength", MAX_STRING_LENGTH)
        require(least <= MAX_STRING_LENGTH, f"minLength is limited to {MAX_STRING_LENGTH}.")
        text: str
        if "pattern" in schema:
            text = example_match(schema["pattern"], self._random)
        elif "format" in schema:
            text = _FORMATS[schema["format"]]
        else:
            word = self._random.choice(("river", "Oslo", "café", 'a "b"', "世界", "lamp"))
            text = word.ljust(least, "a")[:most]
        require(least <= len(text) <= most, "The mock finds no string of a fitting length.")
        return text

    def _number(self, schema: Json, whole: bool) -> float:
        step = schema.get("multipleOf", 1 if whole else 0.125)
        require(step > 0 and (step % 1 == 0 or not whole), "Unsupported multipleOf in a schema.")
        lows = [math.ceil(schema[k] / step) for k in ("minimum",) if k in schema]
        lows += [math.floor(schema[k] / step) + 1 for k in ("exclusiveMinimum",) if k in schema]
        highs = [math.floor(schema[k] / step) for k in ("maximum",) if k in schema]
        highs += [math.ceil(schema[k] / step) - 1 for k in ("exclusiveMaximum",) if k in schema]
        low = max(lows, default=min([0, *highs]))
        number: float = self._random.randint(low, min([low + 99, *highs])) * step
        return int(number) if whole else number
