"""The model families that the stand-in can pass for, and the tokens that their parsers look for."""

from __future__ import annotations

from dataclasses import dataclass

# How the launcher tells vLLM's processes what only the API server's options say.
PARSER_VARIABLE = "CHAOS_STANDIN_TOOL_PARSER"
FAMILY_VARIABLE = "CHAOS_STANDIN_FAMILY"
FOLDER_VARIABLE = "CHAOS_STANDIN_FOLDER"
# Part of a model folder's name. Raise it when the folder's contents, or the template, change.
FOLDER_VERSION = 1

_THINK = ("<think>", "</think>")
_TOOL_CALL = ("<tool_call>", "</tool_call>")
_DEEPSEEK_PARTS = ("calls▁begin", "calls▁end", "call▁begin", "call▁end", "sep")
_KIMI_PARTS = ("calls_section_begin", "calls_section_end", "call_begin", "call_end")


@dataclass(frozen=True)
class Family:
    name: str
    tool_parsers: tuple[str, ...]
    reasoning_parsers: tuple[str, ...]
    # Each is one token, as in the published tokenizer.
    markers: tuple[str, ...]
    # GLM's parser looks for this token, to tell the prompt's markers from the answer's.
    assistant_turn: str | None = None


QWEN3 = Family("qwen3", ("qwen3_json", "qwen3_xml", "qwen3_coder"), ("qwen3",), _THINK + _TOOL_CALL)
DEEPSEEK = Family(
    "deepseek",
    ("deepseek_v3", "deepseek_v31", "deepseek_v32", "deepseek_v4", "deepseek_v41"),
    ("deepseek_r1", "deepseek_v3", "deepseek_v4", "deepseek_v41"),
    (*_THINK, *(f"<｜tool▁{part}｜>" for part in _DEEPSEEK_PARTS), "｜DSML｜"),
)
GLM = Family(
    "glm",
    ("glm45", "glm47"),
    ("glm45", "glm47"),
    (*_THINK, *_TOOL_CALL, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
    assistant_turn="<|assistant|>",
)
KIMI = Family(
    "kimi",
    ("kimi_k2",),
    ("kimi_k2",),
    (*_THINK, *(f"<|tool_{part}|>" for part in (*_KIMI_PARTS, "call_argument_begin"))),
)
MISTRAL = Family(
    "mistral",
    ("mistral",),
    ("mistral",),
    ("[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"),
)
GPT_OSS = Family(
    "gpt-oss",
    ("openai",),
    ("openai_gptoss",),
    tuple(f"<|{name}|>" for name in ("start", "channel", "constrain", "message", "end", "call")),
)
FAMILIES = {family.name: family for family in (QWEN3, DEEPSEEK, GLM, KIMI, MISTRAL, GPT_OSS)}
MARKERS = frozenset(marker for family in FAMILIES.values() for marker in family.markers)


def family_for(tool_parser: str | None, reasoning_parser: str | None) -> Family | None:
    by_tools = [family for family in FAMILIES.values() if tool_parser in family.tool_parsers]
    others = [one for one in FAMILIES.values() if reasoning_parser in one.reasoning_parsers]
    return next(iter(by_tools + others), None)
