"""What a request and a server guarantee about finished tool calls."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

from chaos.protocol.model import Choice, ToolCall, Traits
from chaos.protocol.request import mapping, sequence, shows_reasoning, truth
from chaos.protocol.schema import schema_problem
from chaos.protocol.violations import Flags, quote
from chaos.protocol.written_calls import WrittenCall, differences, written_calls


class ToolRules:
    def __init__(self, body: Mapping[str, Any], traits: Traits, flags: Flags) -> None:
        self._flags = flags
        tools = [mapping(tool) for tool in sequence(body.get("tools"))]
        self.offered = bool(tools)
        self.only_functions = all(tool.get("type", "function") == "function" for tool in tools)
        functions = [_function(t) for t in tools if t.get("type", "function") == "function"]
        self._functions = {f["name"]: f for f in functions if isinstance(f.get("name"), str)}
        if len(self._functions) != len(functions):  # no telling which of two namesakes applies
            self._functions = {name: {} for name in self._functions}

        choice = body.get("tool_choice")
        named = _function(mapping(choice)).get("name")
        self._named = named if isinstance(named, str) else None
        self._forbidden = choice == "none"
        self._single = body.get("parallel_tool_calls") is False
        self._shows_reasoning = shows_reasoning(body)
        self.has_stops = bool(body.get("stop") or body.get("stop_token_ids"))

        # These let a model write past the end of a grammar, or keep it from following one.
        unruly = truth(body.get("ignore_eos")) or body.get("allowed_token_ids") is not None
        self._grammar = traits.strict_tools and not unruly
        self._forced = self._grammar and (choice == "required" or self._named is not None)
        self._well_formed = traits.well_formed_tool_calls and not unruly
        # Otherwise vLLM may take the text for a call's arguments, whatever its form.
        self._is_parsed = self._forced or (choice in (None, "auto") and not unruly)

    def check(self, choice: Choice, ended_by_itself: bool, all_tokens_known: bool = False) -> None:
        """Check one choice. Unless it ended by itself, its last call may be unfinished."""
        is_readable = all_tokens_known and ended_by_itself and self._is_parsed
        written = self._sound_calls_in(choice) if is_readable and self._functions else []
        self._check_calls(choice, ended_by_itself, self._well_formed or bool(written))
        if written and not self._flags.has("tool-calls"):
            schemas = {name: each.get("parameters") for name, each in self._functions.items()}
            for detail, sentence in differences(written, choice.tool_calls, schemas):
                self._flag(f"{detail}-by-parser", sentence)

    def _sound_calls_in(self, choice: Choice) -> list[WrittenCall]:
        """What the model wrote, if that is flawless and in the form that the parser is for."""
        written = written_calls(choice.tokens)
        names = {call.name for call in written.calls} if written else set()
        if written is None or not names <= self._functions.keys():
            return []
        if choice.tool_calls:
            is_parsers_form = any(call.name in names for call in choice.tool_calls)
        else:
            # A parser passes on what it does not know.
            passed_on = choice.text + ("" if written.follows_reasoning else choice.reasoning)
            is_parsers_form = not (written.is_generic or any(n in passed_on for n in names))
        return written.calls[: 1 if self._single else None] if is_parsers_form else []

    def _check_calls(self, choice: Choice, ended_by_itself: bool, well_formed: bool) -> None:
        calls = choice.tool_calls
        if not calls:
            if self._forced and self.offered and self.only_functions and ended_by_itself:
                self._check_absence(choice)
            return
        if self._forbidden:
            self._flag("call-despite-none", f"tool_choice is none, yet {quote(calls[0].name)} ran.")
            return
        if self._single and len(calls) > 1 and self.only_functions:
            self._flag("parallel-calls", f"parallel_tool_calls is false, yet {len(calls)} came.")
        seen: set[str] = set()
        for call in calls:
            if call.id in seen:
                self._flag("duplicate-id", f"Two calls have the id {quote(call.id)}.")
            if call.id and not is_models_own_id(call):
                seen.add(call.id)
        for call in calls if ended_by_itself else calls[:-1]:
            self._check_finished(call, self._forced or well_formed)

    def _check_absence(self, choice: Choice) -> None:
        """The grammar starts after the reasoning, in which a model is free to stop."""
        if choice.text.strip() or (self._shows_reasoning and not choice.reasoning):
            sentence = f"tool_choice demands a call, but the answer is {quote(choice.text)}."
            self._flag("forced-call-missing", sentence)
        elif is_json_document(choice.reasoning):
            sentence = f"The call that tool_choice demands is reasoning: {quote(choice.reasoning)}."
            self._flag("forced-call-in-reasoning", sentence)

    def _check_finished(self, call: ToolCall, promised: bool) -> None:
        function = self._functions.get(call.name)
        # A parser that reads both from the model's words finds neither in a garbled call.
        if not call.name:
            if promised:
                self._flag("name-missing", f"Call {quote(call.id)} has no name.")
        elif not call.id:
            self._flag("id-missing", f"The call to {quote(call.name)} has no id.")
        elif self._forced and self._named not in (None, call.name):
            self._flag("wrong-name", f"{quote(call.name)} was called, not {quote(self._named)}.")
        elif function is None:
            if promised and self.only_functions:
                sentence = f"The server called a tool that was not offered ({quote(call.name)})."
                self._flag("unknown-name", sentence)
        elif self._grammar and truth(function.get("strict")):
            self._check_arguments(call, function.get("parameters"))
        elif promised:
            self._check_arguments(call, None)

    def _check_arguments(self, call: ToolCall, schema: Any) -> None:
        # Not every tool parser has a grammar for `auto`, so that case can be waived by itself.
        case = "" if self._forced else "-under-auto"
        # A parser mostly goes wrong at the end.
        subject = f"The arguments of {quote(call.name)}, {quote(call.arguments, tail=50)},"
        try:
            value = json.loads(call.arguments, parse_constant=_no_constant, parse_int=_integer)
        except RecursionError:
            return
        except ValueError as problem:
            detail = "arguments-not-json" if call.arguments.strip() else "arguments-empty"
            self._flag(detail + case, f"{subject} are not JSON: {problem}.")
            return
        if schema is not None and (misfit := schema_problem(schema, value)):
            self._flag("arguments-break-schema" + case, f"{subject} break the schema at {misfit}.")

    def _flag(self, detail: str, sentence: str) -> None:
        self._flags.add("tool-calls", detail, sentence)


def is_json_document(text: str) -> bool:
    """An object or a list and nothing else, which is how a grammar writes and no model thinks."""
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def is_models_own_id(call: ToolCall) -> bool:
    """Kimi writes its ids itself, such as "functions.get_time:0", and so may repeat one."""
    return f"{call.name}:" in call.id


def _function(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """Chat nests a function's fields under "function"; Responses does not."""
    return mapping(tool.get("function", tool))


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON value")


def _integer(digits: str) -> int:
    # Python refuses to convert several thousand digits, which are valid JSON all the same.
    return int(digits[:1000])
