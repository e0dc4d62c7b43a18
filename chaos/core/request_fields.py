"""The fields that a server's requests take, read from its OpenAPI document."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

JsonType = Literal["boolean", "integer", "number", "string", "array", "object"]
Holder = Literal["", "list", "map"]
JsonScalar = bool | int | float | str
_Schema = dict[str, Any]

MAX_FIELDS, MAX_DEPTH, MAX_CHOICES = 500, 3, 16
_MAX_FORMS, _MAX_REFERENCES, _MAX_TEXT = 32, 8, 100
# Bounds the time that a document of any shape can take.
_MAX_STEPS = 100_000
_KINDS: tuple[JsonType, ...] = ("boolean", "integer", "number", "string", "array", "object")
_PLAIN: dict[JsonType, Any] = dict(zip(_KINDS, (True, 2, 0.5, "x", [], {}), strict=True))


class RequestField(Struct, frozen=True, omit_defaults=True):
    """One form of a field. A field that takes a text or a list has two."""

    # With dots, where it is inside an object.
    name: str
    # Of the value itself, or of each item of its list or map.
    kind: JsonType
    holder: Holder = ""
    choices: tuple[JsonScalar, ...] = ()
    default: JsonScalar | None = None
    # The stated limits of a number, and of the length of a text or list.
    limits: tuple[int | float, ...] = ()
    lengths: tuple[int, ...] = ()
    # What the objects around it need as well, by dotted name.
    beside: dict[str, Any] = {}

    @property
    def plain(self) -> Any:
        """A value, or an item, that is likely to be valid and is not the default."""
        if self.kind == "boolean":
            return not self.default
        usual = self.choices[0] if self.choices else _PLAIN[self.kind]
        return next((one for one in self.choices if one != self.default), usual)


def request_fields(document: _Schema, path: str) -> list[RequestField]:
    """Empty if the document does not describe a JSON body for that path."""
    steps = ("paths", path, "post", "requestBody", "content", "application/json", "schema")
    reader = _Reader(document)
    bodies = reader.forms(_at(document, steps))
    fields = (field for body in bodies for field in reader.members(body, "", {}))
    return list({repr(field): field for field in islice(fields, MAX_FIELDS)}.values())


class _Reader:
    def __init__(self, document: _Schema) -> None:
        self._document = document
        self._steps_left = _MAX_STEPS

    def forms(self, schema: Any) -> list[_Schema]:
        return list(islice(self._forms(schema, _MAX_REFERENCES), _MAX_FORMS))

    def members(self, schema: _Schema, prefix: str, beside: _Schema) -> Iterator[RequestField]:
        properties = _at(schema, ("properties",))
        members = {
            prefix + name: [_field(prefix + name, form, self) for form in self.forms(member)]
            for name, member in islice(properties.items(), MAX_FIELDS)
            if name.isidentifier() and len(name) <= _MAX_TEXT
        }
        if prefix:
            # An object's numbers often work only together.
            required = [prefix + str(name) for name in _list(schema.get("required"))]
            beside = beside | {
                name: [] if first.holder == "list" else {} if first.holder else first.plain
                for name, forms in members.items()
                for first, _ in forms[:1]
                if name in required or (first.kind, first.holder) == ("integer", "")
            }
        for name, forms in members.items():
            others = {key: value for key, value in beside.items() if key != name}
            for field, form in forms:
                yield replace(field, beside=others)
                if name.count(".") + 1 < MAX_DEPTH:
                    yield from self.members(form, f"{name}.", others)

    def _forms(self, schema: Any, depth: int) -> Iterator[_Schema]:
        """The alternatives, through references and unions. What they share is copied into each."""
        self._steps_left -= 1
        if not isinstance(schema, dict) or depth < 0 or self._steps_left < 0:
            return
        parts = [part for key in ("anyOf", "oneOf", "allOf") for part in _list(schema.get(key))]
        parts += [{"type": kind} for kind in _list(schema.get("type"))]
        if isinstance(target := schema.get("$ref"), str):
            # One that leads out of the document finds nothing, and is never fetched.
            parts.append(_at(self._document, tuple(target.split("/")[1:])))
        elif not parts and schema.get("type") != "null":
            yield schema
        shared = {k: v for k, v in schema.items() if k not in ("anyOf", "oneOf", "allOf", "$ref")}
        for part in parts:
            yield from (shared | form for form in self._forms(part, depth - 1))


def _field(name: str, form: _Schema, reader: _Reader) -> tuple[RequestField, _Schema]:
    holder: Holder = ""
    item = form
    if _kind(form) == "array":
        holder, item = "list", next(iter(reader.forms(form.get("items", {}))), {})
    elif values := reader.forms(form.get("additionalProperties")):
        holder, item = "map", values[0]
    choices = [item["const"]] if "const" in item else _list(item.get("enum"))
    bounds = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
    lengths = _numbers(form, ("minLength", "maxLength", "minItems", "maxItems", "maxProperties"))
    field = RequestField(
        name,
        _kind(item),
        holder,
        tuple(filter(_is_scalar, choices[:MAX_CHOICES])),
        form["default"] if _is_scalar(form.get("default")) else None,
        _numbers(item, bounds),
        tuple(map(int, lengths)),
    )
    return field, form


def _kind(form: _Schema) -> JsonType:
    otherwise: JsonType = "object" if "properties" in form else "string"
    return next((kind for kind in _KINDS if kind == form.get("type")), otherwise)


def _numbers(form: _Schema, keys: tuple[str, ...]) -> tuple[int | float, ...]:
    values = (form.get(key) for key in keys)
    return tuple(
        v for v in values if isinstance(v, int | float) and _is_scalar(v) and v is not True
    )


def _is_scalar(value: object) -> bool:
    """One that can be stored and sent to the load."""
    if isinstance(value, str):
        return len(value) <= _MAX_TEXT and value.isprintable()
    return isinstance(value, int | float) and abs(value) <= 2**63


def _at(document: Any, steps: tuple[str, ...]) -> _Schema:
    for step in steps:
        document = document.get(step) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
