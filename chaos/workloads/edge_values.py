"""Empty, extreme and invalid values, by the type of the field that takes them.

Nothing here makes a server that accepts it allocate much: counts that multiply work stay small.
"""

from math import inf, nan
from typing import Any

from chaos.workloads.schemas import closed

WRONG_TYPES: list[Any] = [None, "", "x", True, -1, 0.5, [], [None], [[]], {}, {"": None}]
INTEGERS: list[Any] = [0, 1, -1, -2, 1.5, "1"]
INTEGERS += [sign * 2**bits + off for bits in (31, 63, 70) for sign in (1, -1) for off in (-1, 0)]
FLOATS: list[Any] = [0, -0.0, 1, 2, -2, 2.0001, 1e-9, 5e-324, 1e39, 1e308, -1e308, nan, inf, -inf]
TEXTS: list[Any] = ["", " ", "\n", "\x00", "\ud800", "a\udfffb", "\ufffd", "\U0010ffff", "\u202e"]
TEXTS += ["e" + "\u0301" * 60, "a" * 5000, "{{ 7 * 7 }}", "%s {0}", "<|endoftext|></s>"]
FLAGS: list[Any] = [True, False]
# By the field's type. What overflows 64 bits overflows fewer too.
EXTREMES: dict[str, list[Any]] = {
    "integer": [2**70],
    "number": [nan],
    "string": ["", "\ud800"],
    "object": [0.5],
}

TEXT_LISTS: list[Any] = [[], ["a", "a"], list("abcdefghijklmnopq"), *([text] for text in TEXTS)]
ID_LISTS: list[Any] = [[], [5, 5], list(range(300)), *([number] for number in INTEGERS)]
BIASES: list[Any] = [{str(key): 1} for key in (*INTEGERS, "", "x")]
BIASES += [{"5": value} for value in FLOATS]


def _nested(depth: int) -> dict[str, Any]:
    return closed(a=_nested(depth - 1)) if depth else {"type": "null"}


SCHEMAS: list[Any] = [
    *({}, True, False, "", "{", "[]", closed(), _nested(20)),
    *({"type": ""}, {"type": "nothing"}, {"type": []}, {"type": None}),
    *({key: []} for key in ("enum", "anyOf", "allOf", "oneOf")),
    *({"$ref": target} for target in ("", "#", "#/$defs/absent")),
    *({"const": text} for text in TEXTS[:6]),
    *({"type": "string", "pattern": pattern} for pattern in ("", "(", "(?=a)b")),
    {"type": "string", "minLength": 5, "maxLength": 1},
    {"type": "string", "maxLength": -1},
    {"type": "integer", "minimum": 5, "maximum": 1},
    {"type": "integer", "minimum": 2**70},
    {"type": "number", "multipleOf": 0},
    {"type": "array", "minItems": 3, "maxItems": 1},
    {"type": "object", "required": ["absent"], "additionalProperties": False},
]
REGEXES: list[Any] = [*TEXTS[:8], "(", "[", "[z-a]", "a{2,1}", "*", "^$", "()", "|", r"(a)\1"]
REGEXES += ["(?=a)b", r"[^\s\S]", "\\"]
GRAMMARS: list[Any] = [*TEXTS[:6], "root ::=", 'root ::= ""', "root ::= root", "root ::= absent"]
GRAMMARS += ['other ::= "a"', 'root ::= "a', 'root ::= root "a" | "b"', "start: "]
CONSTRAINTS = {"json": SCHEMAS, "regex": REGEXES, "grammar": GRAMMARS, "choice": TEXT_LISTS}

_HELLO = {"role": "user", "content": "Hi"}
MESSAGES: list[Any] = [
    [],
    [_HELLO] * 40,
    *([{"role": role, "content": "Hi"}] for role in ("", "system", "assistant", "tool", "\ud800")),
    *([{"role": "user", "content": content}] for content in (*TEXTS, *WRONG_TYPES)),
    *([{"role": "user", "content": [{"type": kind}]}] for kind in ("text", "image_url", "")),
    *(
        [_HELLO, {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", **call}]}]
        for call in (
            {},
            *({"function": {"name": "f", "arguments": text}} for text in ("", "{", "[]", "null")),
        )
    ),
]
FUNCTIONS: list[Any] = [{}, *({"name": text} for text in (*TEXTS[:6], 'a"b', "a" * 5000))]
FUNCTIONS += [{"name": "f", "parameters": schema, "strict": True} for schema in SCHEMAS]
