"""Mistral's form of calls. It has no structural tag: vLLM binds it with a Lark grammar."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from .tools import OfferedTool

THINK = ("[THINK]", "[/THINK]")
_RULE = re.compile(r"^(start|json_grammar|body|fcalls): (.*)$", re.MULTILINE)


def tag_for(tools: Sequence[OfferedTool], single: bool = False) -> object:
    content = {"type": "json_schema", "json_schema": True}
    tags = [{"begin": f"[TOOL_CALLS]{t.name}[ARGS]", "content": content, "end": ""} for t in tools]
    return {
        "type": "tags_with_separator",
        "tags": tags,
        "separator": "",
        "stop_after_first": single,
    }


@dataclass(frozen=True)
class Lark:
    """What a grammar from `mistral_common` demands."""

    schema: object
    may_think: bool
    may_call: bool
    must_call: bool
    calls_rule: str

    @property
    def is_single(self) -> bool:
        return not self.calls_rule.endswith(")+")

    def allowed(self, tools: Sequence[OfferedTool]) -> list[OfferedTool]:
        return [tool for tool in tools if f'"{tool.name}" <' in self.calls_rule] or list(tools)


def read_lark(grammar: str) -> Lark | None:
    """None for any other grammar."""
    rules = dict(_RULE.findall(grammar))
    if not rules.keys() >= {"start", "body"} or "SAFE_WS" not in grammar:
        return None
    body = rules["body"]
    before, _, schema = rules.get("json_grammar", rules["start"]).partition("%json ")
    try:
        parsed = json.loads(schema) if schema else None
    except (ValueError, RecursionError):
        return None
    may_think = "think" in (before if schema else body)
    return Lark(parsed, may_think, "fcalls" in body, "content" not in body, rules.get("fcalls", ""))
