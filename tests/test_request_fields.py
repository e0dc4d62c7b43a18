import msgspec
import pytest

from chaos.core.request_fields import MAX_FIELDS, RequestField, request_fields


def fields_of(properties, **schemas):
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Body"}}}}
    document = {
        "paths": {"/x": {"post": {"requestBody": body}}},
        "components": {"schemas": {"Body": {"properties": properties}, **schemas}},
    }
    return request_fields(document, "/x")


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def test_each_form_of_a_field_is_read():
    texts = {"type": "array", "items": {"type": "string"}, "maxItems": 4}
    properties = {
        "stop": {"anyOf": [{"type": "string"}, texts, {"type": "null"}]},
        "bias": {"type": "object", "additionalProperties": {"type": "number", "maximum": 100}},
        "side": {"enum": ["left", "right"], "type": "string", "default": "left"},
        "on": {"type": ["boolean", "null"], "default": True},
        "loop": {"anyOf": [ref("Loop"), {"type": "null"}]},
    }
    members = {"kind": {"const": "n"}, "least": {"type": "integer"}, "note": {"type": "string"}}
    found = fields_of(properties, Loop={"properties": members, "required": ["kind"]})
    assert found == [
        RequestField("stop", "string"),
        RequestField("stop", "string", "list", lengths=(4,)),
        RequestField("bias", "number", "map", limits=(100,)),
        RequestField("side", "string", choices=("left", "right"), default="left"),
        RequestField("on", "boolean", default=True),
        RequestField("loop", "object"),
        RequestField("loop.kind", "string", choices=("n",), beside={"loop.least": 2}),
        RequestField("loop.least", "integer", beside={"loop.kind": "n"}),
        RequestField("loop.note", "string", beside={"loop.kind": "n", "loop.least": 2}),
    ]
    assert [field.plain for field in found[3:5]] == ["right", False]


@pytest.mark.parametrize("document", [{}, {"paths": []}, {"paths": {"/x": {"post": 3}}}])
def test_a_document_without_the_path_gives_nothing(document):
    assert request_fields(document, "/x") == []


def test_a_malformed_or_endless_document_is_read_as_far_as_it_makes_sense():
    wide = {"properties": {f"f{n}": ref("Wide") for n in range(2000)}}
    odd = {"type": 7, "enum": ["\ud800", [], 2**99], "maximum": float("nan"), "maxItems": "x"}
    properties = {"odd": odd, "far": {"$ref": "other.json#/a"}, "a.b": {}, "none": None}
    properties |= {"circle": ref("Circle"), "wide": ref("Wide")}
    found = fields_of(properties, Wide=wide, Circle={"anyOf": [ref("Circle")] * 3})
    assert found[0] == RequestField("odd", "string")
    assert len(found) <= MAX_FIELDS
    assert msgspec.json.decode(msgspec.json.encode(found), type=list[RequestField]) == found
