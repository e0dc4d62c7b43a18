"""The structural tag of the server's tool parser, for requests that come without one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..script import TagMaker
from ..tools import OfferedTool


def tag_maker(parser: str) -> TagMaker | None:
    """None stands for the Hermes form, also where the parser or the release has no tag."""
    if parser in ("", "hermes"):
        return None
    try:
        from vllm.tool_parsers import ToolParserManager

        model = getattr(ToolParserManager.get_tool_parser(parser), "structural_tag_model", None)
    except (ImportError, KeyError):  # An older release, or a parser from a plugin.
        return None
    return None if model in (None, "hermes", "harmony") else partial(_tag_for, model)


def _tag_for(model: str, tools: Sequence[OfferedTool]) -> object:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionToolsParam
    from vllm.tool_parsers.structural_tag_registry import get_model_structural_tag

    functions = [{"name": t.name, "parameters": t.parameters, "strict": True} for t in tools]
    try:
        offered = [ChatCompletionToolsParam(function=function) for function in functions]
        return get_model_structural_tag(model, offered, "required", False).model_dump()["format"]
    except Exception:  # The tools are whatever a prompt lists, and the engine must live.
        return None
