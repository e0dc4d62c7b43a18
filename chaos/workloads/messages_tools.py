"""Tools, calls and results in the form of Anthropic's Messages API."""

import json
from collections.abc import Sequence
from random import Random

from chaos.protocol import ToolCall
from chaos.workloads import toolbox
from chaos.workloads.fields import Json


def for_messages(functions: Sequence[Json], mode: str = "auto", strict: bool = False) -> Json:
    strictness = {"strict": True} if strict else {}
    choices = {"required": {"type": "any"}, "named": {"type": "tool", "name": functions[0]["name"]}}
    return {
        "tools": [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
            | strictness
            for f in functions
        ],
        "tool_choice": choices.get(mode, {"type": mode}),
    }


def exchange(calls: Sequence[ToolCall], rng: Random) -> list[Json]:
    made = [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(c.arguments)}
        for c in calls
    ]
    results = [
        {"type": "tool_result", "tool_use_id": c.id, "content": toolbox.result(rng)} for c in calls
    ]
    turns = [{"role": "assistant", "content": made}, {"role": "user", "content": results}]
    return turns if calls else []
