"""A small value that fits a JSON schema. Under a grammar, the bitmask mends what it gets wrong."""

from __future__ import annotations

import math
from random import Random
from typing import Any

from .prose import RARE_CHARACTERS, WORDS

# Past the first limit only what the schema requires is written; past the others, null.
_GENEROUS_VALUES = 7
MAX_VALUES = 500
DEEPEST = 24
_LONGEST_STRING = 2000

_FORMATS = {
    "date": "2024-02-29",
    "date-time": "2024-02-29T12:30:00Z",
    "time": "12:30:00Z",
    "duration": "P3D",
    "email": "someone@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_AWKWARD = ("Zürich", "東京", "São Paulo", 'a "b"', "a\\b", "a\nb", "{x}", "a, b", "")


def instance_of(schema: object, rng: Random) -> object:
    try:
        return _InstanceWriter(schema, rng).value(schema, 0)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return {}  # A tool's schema is any JSON that the client cared to send.


class _InstanceWriter:
    def __init__(self, root: Any, rng: Random) -> None:
        self._root = root
        self._rng = rng
        self._written = 0

    @property
    def _generous(self) -> bool:
        return self._written < _GENEROUS_VALUES

    def value(self, schema: Any, depth: int) -> object:
        self._written += 1
        if depth > DEEPEST or self._written > MAX_VALUES:
            return None
        if not isinstance(schema, dict):
            schema = {}
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return self._rng.choice(schema["enum"])
        resolved = self._resolved(schema)
        if resolved is not None:
            return self.value(resolved, depth + 1)
        kind = schema.get("type") or self._implied_type(schema)
        if isinstance(kind, list):
            kind = "null" if "null" in kind and not self._generous else self._rng.choice(kind)
        if kind == "object":
            return self._object(schema, depth + 1)
        if kind == "array":
            return self._array(schema, depth + 1)
        if kind in ("integer", "number"):
            return self._number(schema, whole=kind == "integer")
        if kind == "boolean":
            return self._rng.random() < 0.5
        return None if kind == "null" else self._string(schema)

    def _resolved(self, schema: dict[str, Any]) -> dict[str, Any] | None:
        """`schema` with one reference or combinator merged in, if it has any."""
        key = next((key for key in ("$ref", "anyOf", "oneOf", "allOf") if key in schema), None)
        if key is None:
            return None
        if key == "$ref":
            parts = [self._root]
            for name in schema[key].split("/")[1:]:
                parts = [parts[0][name.replace("~1", "/").replace("~0", "~")]]
        elif key == "allOf":
            parts = schema[key]
        elif {"type": "null"} in schema[key] and not self._generous:
            parts = [{"type": "null"}]
        else:
            parts = [self._rng.choice(schema[key])]
        merged = {name: rule for name, rule in schema.items() if name != key}
        for part in parts:
            properties = {**merged.get("properties", {}), **part.get("properties", {})}
            required = [*merged.get("required", ()), *part.get("required", ())]
            merged.update(part, properties=properties, required=required)
        return merged

    @staticmethod
    def _implied_type(schema: dict[str, Any]) -> str:
        return "object" if schema.get("properties") else "array" if "items" in schema else "string"

    def _object(self, schema: dict[str, Any], depth: int) -> dict[str, object]:
        required = dict.fromkeys(schema.get("required") or ())
        properties = schema.get("properties") or {}
        return {
            name: self.value(properties.get(name), depth)
            for name in {**properties, **required}
            if name in required or (self._generous and self._rng.random() < 0.7)
        }

    def _array(self, schema: dict[str, Any], depth: int) -> list[object]:
        leading = schema.get("prefixItems") or []
        wanted = self._rng.randint(0, 2) if self._generous and not leading else 0
        fewest = max(wanted, schema.get("minItems", 0), len(leading))
        count = int(min(fewest, schema.get("maxItems", MAX_VALUES), MAX_VALUES))
        items: list[object] = []
        for attempt in range(count + 8):
            if len(items) == count or self._written > MAX_VALUES:
                break
            item = self.value((leading[attempt:] or [schema.get("items")])[0], depth)
            if not schema.get("uniqueItems") or item not in items:
                items.append(item)
        return items

    def _number(self, schema: dict[str, Any], *, whole: bool) -> float:
        step = schema.get("multipleOf") or (1 if whole else 0.25)
        lows = [math.ceil(schema[key] / step) for key in ("minimum",) if key in schema]
        highs = [math.floor(schema[key] / step) for key in ("maximum",) if key in schema]
        if "exclusiveMinimum" in schema:
            lows.append(math.floor(schema["exclusiveMinimum"] / step) + 1)
        if "exclusiveMaximum" in schema:
            highs.append(math.ceil(schema["exclusiveMaximum"] / step) - 1)
        low = max(lows, default=min([-9, *(high - 99 for high in highs)]))
        high = min([*highs, low + 199])
        if low > high:  # No step falls in so narrow a range.
            ends = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
            bounds = [float(schema[end]) for end in ends if end in schema]
            return sum(bounds) / len(bounds)
        number: float = self._rng.randint(low, high) * step
        return number

    def _string(self, schema: dict[str, Any]) -> str:
        if schema.get("format") in _FORMATS:
            return _FORMATS[schema["format"]]
        text = self._rng.choice(WORDS)
        if self._rng.random() < 0.35:
            text = self._rng.choice([*_AWKWARD, text + self._rng.choice(RARE_CHARACTERS)])
        shortest = int(min(schema.get("minLength", 0), _LONGEST_STRING))
        while len(text) < shortest:
            text += " " + self._rng.choice(WORDS)
        return text[: int(schema.get("maxLength", len(text)))]
