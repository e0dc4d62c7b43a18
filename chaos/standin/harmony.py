"""Harmony, the form in which gpt-oss writes: messages on channels, between special tokens."""

from __future__ import annotations

import json
import re
from random import Random
from typing import Any

from .prose import sentence
from .tools import OfferedTool, arguments_for

_TURN = "<|start|>assistant"
# How the system message offers the tool, and how its result comes back.
_PYTHON_TOOL, _RESULT = "## python", "<|start|>python"
_FUNCTION_RESULT = "<|start|>functions."
_FUNCTIONS = re.compile(r"namespace functions \{\n(.*?)\n\} // namespace functions", re.DOTALL)
_FUNCTION = re.compile(r"^type (\S{1,200}) = \((?:_: )?(.*?)\) => any;$", re.DOTALL | re.MULTILINE)
_TYPE_WORD = re.compile(r'//.*|("[^"\n]*"|\[\]|[{}|,:]|[^\s"\[\]{}|,:]+)')
_PLAIN_TYPES = ("string", "number", "boolean", "null", "object")
# The grammar allows these too: a preamble, a call on another channel, and a header that vLLM's
# parser takes for a call to `json`.
_ODD = re.compile(r"commentary<|(analysis|final) to=f|to=f\S+(analysis|final) |final json")


def is_its_turn(prompt: str) -> bool:
    return prompt.endswith(_TURN)


def has_result(prompt: str) -> bool:
    return _RESULT in prompt or _FUNCTION_RESULT in prompt


def oddness(may_answer: bool, begin: str) -> int:
    """Where the grammar leaves a choice of how to open a message, the least odd is taken."""
    is_early = "<|channel|>final" in begin and not may_answer
    return 2 * bool(_ODD.search(begin)) + is_early + ("final <|constrain|>" in begin)


def thought(rng: Random) -> list[str]:
    return [*_opening("analysis"), sentence(rng, rng.randint(3, 12)), "<|end|>", _TURN]


def final_opening() -> list[str]:
    return _opening("final")


def ending_of(text: str) -> list[str]:
    """A call ends with a stop token of its own, which vLLM's grammar leaves out."""
    return ["<|call|>"] if " to=" in text.rpartition(_TURN)[2].partition("<|message|>")[0] else []


def call(prompt: str, rng: Random) -> list[str]:
    """Nothing, if no tool is on offer or the model would rather answer."""
    functions = listed_functions(prompt)
    eagerness = 0.2 if has_result(prompt) else 0.85
    if not (functions or _PYTHON_TOOL in prompt) or rng.random() >= eagerness:
        return []
    if not functions:
        code = f"print({rng.randint(2, 99)} * {rng.randint(2, 99)})"
        return [*_opening("analysis to=python code"), code, "<|call|>"]
    tool = rng.choice(functions)
    arguments = json.dumps(arguments_for(tool, rng), ensure_ascii=False, separators=(",", ":"))
    header = f"commentary to=functions.{tool.name} <|constrain|>json"
    return [*_opening(header), arguments, "<|call|>"]


def listed_functions(prompt: str) -> list[OfferedTool]:
    """The prompt gives their parameters as TypeScript, which is turned back into a schema."""
    listing = _FUNCTIONS.search(prompt)
    tools = []
    for name, parameters in _FUNCTION.findall(listing[1] if listing else ""):
        words = list(filter(None, _TYPE_WORD.findall(parameters)))
        try:
            tools.append(OfferedTool(name, _schema(words[::-1])))
        except (IndexError, RecursionError):
            tools.append(OfferedTool(name, None))
    return tools


def _schema(words: list[str]) -> dict[str, Any]:
    """Takes one type off the end of `words`."""
    word = words.pop()
    schema: dict[str, Any] = {}
    if word == "{":
        properties = {}
        while (key := words.pop()) != "}":
            if key != "," and words.pop() == ":":
                properties[key.rstrip("?")] = _schema(words)
        schema = {"type": "object", "properties": properties, "required": list(properties)}
    elif word.startswith('"'):
        schema = {"const": word[1:-1]}
    elif word in _PLAIN_TYPES:
        # An integer is shown as a number, and is one.
        schema = {"type": "integer" if word == "number" else word}
    while words[-1:] == ["[]"]:
        words.pop()
        schema = {"type": "array", "items": schema}
    if words[-1:] == ["|"]:
        words.pop()
        schema = {"anyOf": [schema, _schema(words)]}
    return schema


def _opening(channel: str) -> list[str]:
    return ["<|channel|>", channel, "<|message|>"]
