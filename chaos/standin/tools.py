"""Tools as a prompt lists them, and calls in the many ways that models write the Hermes form."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from random import Random

from .instance import instance_of

_LISTING = re.compile(r"(?:<tools>|\[AVAILABLE_TOOLS\])\s*\[?(?=\{)")
_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[\s,]*")
# vLLM runs these two itself, through the tool server named `python`.
_CODE_TOOLS = ("code_interpreter", "python")


@dataclass(frozen=True)
class OfferedTool:
    name: str
    parameters: object


CODE_INTERPRETER = OfferedTool("code_interpreter", None)


def listed_tools(prompt: str) -> list[OfferedTool]:
    """The JSON objects that follow the first `<tools>`, or Mistral's marker, to have any."""
    listing = _LISTING.search(prompt)
    tools, position = [], listing.end() if listing else len(prompt)
    while prompt.startswith("{", position):
        try:
            entry, position = _DECODER.raw_decode(prompt, position)
        except (ValueError, RecursionError):
            break
        function = entry.get("function", entry)
        if isinstance(function, dict) and isinstance(function.get("name"), str):
            tools.append(OfferedTool(function["name"], function.get("parameters")))
        gap = _GAP.match(prompt, position)
        position = gap.end() if gap else position
    return tools


def how_many_calls(rng: Random) -> int:
    return rng.choices((1, 2, 3), (75, 20, 5))[0]


def hermes_calls(tools: list[OfferedTool], rng: Random) -> list[str]:
    """In pieces."""
    pieces: list[str] = []
    for _ in range(how_many_calls(rng)):
        pieces += ["\n", *_hermes_call(rng.choice(tools), rng)]
    return pieces[1:]


def _hermes_call(tool: OfferedTool, rng: Random) -> list[str]:
    name = json.dumps(tool.name, ensure_ascii=False)
    arguments = arguments_for(tool, rng)
    edge = "\n" if rng.random() < 0.75 else ""
    style = rng.random()
    if style < 0.02:
        body = f'{{"arguments": {json.dumps(arguments, ensure_ascii=False)}, "name": {name}}}'
    elif style < 0.17:
        compact = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
        body = f'{{"name":{name},"arguments":{compact}}}'
    elif style < 0.25:
        body = json.dumps({"name": tool.name, "arguments": arguments}, ensure_ascii=False, indent=1)
    else:
        escaped = style < 0.35
        body = f'{{"name": {name}, "arguments": {json.dumps(arguments, ensure_ascii=escaped)}}}'
    return ["<tool_call>", edge + body + edge, "</tool_call>"]


def arguments_for(tool: OfferedTool, rng: Random) -> object:
    schema = tool.parameters if isinstance(tool.parameters, dict) else {}
    properties = schema.get("properties") or {"code": {}}
    if tool.name in _CODE_TOOLS and isinstance(properties, dict) and list(properties) == ["code"]:
        return {"code": f"print({rng.randint(2, 99)} * {rng.randint(2, 99)})"}
    arguments = instance_of({"type": "object", **schema}, rng)
    return arguments if isinstance(arguments, dict) else {}
