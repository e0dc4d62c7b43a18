import json
import re
from random import Random

import pytest

from chaos.mock.refusal import RefusalError
from chaos.mock.structured.grammar import grammar_as_regex
from chaos.mock.structured.regex import example_match
from chaos.mock.structured.schema import example_json
from chaos.protocol import schema_problem
from tests.mock.harness import CHAT, PLACE, RESPONSES, chat, in_thread

TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}


@pytest.mark.parametrize(
    "schema",
    [
        PLACE,
        TREE,
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "integer", "maximum": -5, "multipleOf": 3},
        {"type": "array", "minItems": 3, "items": {"type": ["boolean", "null"]}},
        {"anyOf": [{"type": "string", "minLength": 9, "maxLength": 9}, {"const": 1}]},
    ],
)
def test_json_fits_its_schema(schema):
    for seed in range(20):
        assert schema_problem(schema, json.loads(example_json(schema, Random(seed)))) is None
    assert schema_problem(schema, 1.5)


@pytest.mark.parametrize(
    "pattern", [r"^\d{3}-[A-F]+$", r"(yes|no)(, \w+)*\.", r"[^a-z\s]{2}\S?.", r"[^x][\d_é]+?"]
)
def test_text_matches_its_regex(pattern):
    assert all(re.fullmatch(pattern, example_match(pattern, Random(seed))) for seed in range(20))


def test_a_grammar_gives_each_of_its_sentences():
    pattern = grammar_as_regex('root ::= verb " " ("a.b" | [0-1])\nverb ::= "go"\n | "stop" # end')
    sentences = {example_match(pattern, Random(seed)) for seed in range(80)}
    assert sentences == {f"{v} {o}" for v in ("go", "stop") for o in ("a.b", "0", "1")}


@pytest.mark.parametrize(
    ("write", "source", "cause"),
    [
        (example_match, "(", "Failed to transform"),
        (example_match, "(?=a)b", "ASSERT"),
        (example_match, "((){9999}){9999}", "too long"),
        (example_json, {"$ref": "#"}, "deeper than"),
        (example_json, {"type": "array", "minItems": 999, "items": {"const": "a" * 999}}, "long"),
        (example_json, {"not": {}}, "does not support"),
        (example_json, {"type": "array", "minItems": 1999, "items": PLACE}, "values"),
        (example_json, {"type": "integer", "minimum": 2, "maximum": 1}, "Invalid JSON schema"),
        (lambda text, _: grammar_as_regex(text), 'root ::= "a" root', "recursive"),
        (lambda text, _: grammar_as_regex(text), "nonsense", "not defined"),
    ],
)
def test_what_cannot_be_done_is_refused(write, source, cause):
    with pytest.raises(RefusalError, match=cause):
        write(source, Random(0))


def test_each_field_constrains_the_answer(mock):
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": [1]}}}
    assert mock.text(CHAT, chat(response_format=wanted)) == "[1]"
    assert mock.text(CHAT, chat(response_format={"type": "json_object"})).startswith('{"')
    text = {"format": {"type": "json_schema", "schema": {"const": 2}}}
    assert mock.text(RESPONSES, {"input": "Hi", "text": text}) == "2"
    forms = {"json": '{"const": 7}', "choice": ["7"], "regex": "[7]", "grammar": 'root ::= "7"'}
    with in_thread(without=["structured-outputs"]) as old:
        for kind, form in forms.items():
            new_way, old_way = (
                chat(structured_outputs={kind: form}),
                chat(**{f"guided_{kind}": form}),
            )
            assert mock.text(CHAT, new_way) == old.text(CHAT, old_way) == "7"
            assert mock.text(CHAT, old_way) == old.text(CHAT, new_way) == mock.text(CHAT, chat())
