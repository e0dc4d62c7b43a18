"""Which tools the model calls, and with what."""

from dataclasses import dataclass
from random import Random

from chaos.mock.bodies import FunctionSpec, ToolMode
from chaos.mock.model import PlannedCall
from chaos.mock.options import MockOptions
from chaos.mock.refusal import RefusalError, require
from chaos.mock.structured.schema import example_json


@dataclass
class Toolbox:
    functions: list[FunctionSpec]
    choice: ToolMode | FunctionSpec
    parallel: bool
    has_result: bool

    def check(self, options: MockOptions) -> None:
        choice = self.choice
        if choice == "none":
            return
        require(self.functions, "When using `tool_choice`, `tools` must be set.", "tool_choice")
        if isinstance(choice, FunctionSpec):
            message = "The tool specified in `tool_choice` does not match any of the `tools`"
            require(any(f.name == choice.name for f in self.functions), message, "tool_choice")
        if "tools" not in options.without:
            return
        if choice == "auto":
            flags = "--enable-auto-tool-choice and --tool-call-parser"
            raise RefusalError(f'"auto" tool choice requires {flags} to be set')
        asked = f'function "{choice.name}"' if isinstance(choice, FunctionSpec) else f'"{choice}"'
        raise RefusalError(f"tool_choice={asked} requires --tool-call-parser to be set")

    def calls(self, prompt: str, random: Random) -> list[PlannedCall]:
        """Left to itself, the model calls tools until it has a result, preferring named ones."""
        if isinstance(self.choice, FunctionSpec):
            chosen = [next(f for f in self.functions if f.name == self.choice.name)]
        elif self.choice == "none" or (self.choice == "auto" and self.has_result):
            chosen = []
        else:
            likely = [f for f in self.functions if f.name in prompt] or self.functions
            chosen = random.choices(likely, k=random.randint(1, 2) if self.parallel else 1)
        return [PlannedCall(function, _arguments(function, random)) for function in chosen]


def _arguments(function: FunctionSpec, random: Random) -> str:
    try:
        return example_json({"type": "object"} | (function.parameters or {}), random)
    except RefusalError:
        if function.strict:
            raise
        return "{}"
