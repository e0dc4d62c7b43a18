from random import Random
from typing import Annotated

from msgspec import Meta

from chaos.protocol import Answer
from chaos.workloads import prompts
from chaos.workloads.accompanied import Accompanied
from chaos.workloads.base import RESPONSES, Request, Session
from chaos.workloads.budget import answer_budget
from chaos.workloads.markers import new_marker

# vLLM passes a request's id to the tool server, which tells our sessions from anyone else's.
REQUEST_ID_PREFIX = "resp_chaos_"
_MAX_CALLS = 3


class Mcp(Accompanied):
    name = "mcp"
    compiles_grammars = uses_tool_server = True
    summary = "Responses whose built-in tool calls go to an MCP server, streamed and not."
    needs = ("responses", "built-in-tools")
    companion = "chaos.run.tool_companion:ToolCompanion"

    class Options(Accompanied.Options, frozen=True):
        streamed: Annotated[float, Meta(ge=0, le=1)] = 0.5

    def session(self, rng: Random) -> Session:
        task = f"{rng.randint(100, 9999)} * {rng.randint(100, 9999)}"
        context = self.profile.context_length
        body = {
            # Outside gpt-oss, vLLM describes no built-in tool to the model, so the input must.
            "input": f"Reference {new_marker(rng)}. The {prompts.words(rng, 2)} costs {task}. "
            'Work that out with the code_interpreter tool, whose one argument is "code".',
            "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}],
            "request_id": f"{REQUEST_ID_PREFIX}{rng.getrandbits(64):016x}",
            # Each turn after a call has this budget anew.
            "max_output_tokens": min(answer_budget(self.profile, 384), context // 8 or 1),
            "max_tool_calls": _MAX_CALLS,
            "temperature": rng.choice((0, 0.7, 1)),
            "store": False,
            "stream": rng.random() < self.options.streamed,
        }
        yield Request(RESPONSES, body)

    def did_its_job(self, answer: Answer) -> bool:
        return answer.builtin_calls > 0
