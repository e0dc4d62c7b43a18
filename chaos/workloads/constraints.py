"""Constraints on an answer: how to ask for one, and how to tell that it held."""

import json
import re
from dataclasses import dataclass
from random import Random
from typing import Any

from chaos.protocol import schema_problem
from chaos.wire import Profile
from chaos.workloads import prompts, schemas
from chaos.workloads.fields import Json

KINDS = ("json-schema", "json-object", "json", "regex", "choice", "grammar")
# Pieces of an answer, as a regular expression and in EBNF. All are finite, so any model ends.
_PIECES = (
    ("[a-z]{2,6}", "[a-z] [a-z] [a-z]? [a-z]? [a-z]? [a-z]?"),
    ("[0-9]{1,3}", "[0-9] [0-9]? [0-9]?"),
    ("[A-F][0-9]", "[A-F] [0-9]"),
    ("(yes|no|not yet)", '"yes" | "no" | "not yet"'),
    ("(café|你好|мир)", '"café" | "你好" | "мир"'),
    (r"v[1-9](\.[0-9])?", '"v" [1-9] ("." [0-9])?'),
)


@dataclass(frozen=True)
class Constraint:
    kind: str
    value: Any = None
    # What a regex, choice or grammar accepts.
    pattern: str | None = None

    def fields(self, profile: Profile) -> Json:
        if self.kind == "json-object":
            return {"response_format": {"type": "json_object"}}
        if self.kind == "json-schema":
            described = {"name": "answer", "schema": self.value, "strict": True}
            return {"response_format": {"type": "json_schema", "json_schema": described}}
        if "guided-fields" in profile.features and "structured-fields" not in profile.features:
            return {f"guided_{self.kind}": self.value}
        return {"structured_outputs": {self.kind: self.value}}

    def problem(self, text: str) -> str | None:
        if self.pattern is not None:
            # Some tokenizers put a space before the first word.
            fits = re.fullmatch(self.pattern, text.strip())
            return None if fits else f"it does not match {self.pattern}"
        try:
            value = json.loads(text)
        except RecursionError:
            return None
        except ValueError as error:
            return f"it is not JSON ({error})"
        return self.value and schema_problem(self.value, value)


def constraint_in(body: Json) -> Constraint | None:
    """The inverse of `Constraint.fields`, for the constraints that we make."""
    form = body.get("response_format", {})
    if form.get("type") == "json_object":
        return Constraint("json-object")
    if form.get("type") == "json_schema":
        return Constraint("json-schema", form["json_schema"]["schema"])
    for kind in ("json", "regex", "choice", "grammar"):
        if value := body.get("structured_outputs", {}).get(kind) or body.get(f"guided_{kind}"):
            return Constraint(kind, value, _pattern_of(kind, value))
    return None


def _pattern_of(kind: str, value: Any) -> str | None:
    if kind == "choice":
        return "|".join(map(re.escape, value))
    if kind == "grammar":
        root, *rules = value.splitlines()
        regexes = {rule: regex for regex, rule in _PIECES}
        joint = "".join(root.split('"')[1:2])
        return joint.join(regexes[rule.partition(" ::= ")[2]] for rule in rules)
    return str(value) if kind == "regex" else None


def random_constraint(rng: Random, profile: Profile, kind: str, marker: str) -> Constraint:
    if kind == "json-object":
        return Constraint(kind)
    if kind in ("json", "json-schema"):
        schema = schemas.random_object(rng, 3, bounds="schema-bounds" in profile.features)
        if rng.random() < 0.25:
            schema = schemas.closed(reference=schemas.one_of(marker), data=schema)
        return Constraint(kind, schemas.with_reference(schema) if rng.random() < 0.2 else schema)
    if kind == "choice":
        # One option begins another, so the end of the answer is a choice too.
        word, other = rng.sample(prompts.WORDS, 2)
        options = [word, f"{word} {other}", rng.choice(prompts.NON_ASCII[:7]), marker]
        return Constraint(kind, options, _pattern_of(kind, options))
    pieces, joint = rng.choices(_PIECES, k=rng.randint(1, 4)), rng.choice("-:, ")
    pattern = joint.join(regex for regex, _ in pieces)
    if kind == "regex":
        return Constraint(kind, pattern, pattern)
    names = [f"part{letter}" for letter in "abcd"[: len(pieces)]]
    rules = [f"{name} ::= {rule}" for name, (_, rule) in zip(names, pieces, strict=True)]
    root = "root ::= " + f' "{joint}" '.join(names)
    return Constraint(kind, "\n".join([root, *rules]), pattern)
