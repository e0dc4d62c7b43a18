"""/v1/responses."""

from collections.abc import Sequence
from secrets import token_hex

from msgspec import Raw

from chaos.mock.bodies import FunctionSpec, InputItem, ResponsesBody, convert, text_of
from chaos.mock.chat import render
from chaos.mock.events import STEP, Events, Json, encode
from chaos.mock.generation import Generation
from chaos.mock.options import MockOptions
from chaos.mock.refusal import require
from chaos.mock.response_items import OutputItems
from chaos.mock.tools import Toolbox


def accept(
    body: ResponsesBody,
    request_id: str | None,
    options: MockOptions,
    history: Sequence[tuple[str, str]],
) -> tuple[Generation, Events]:
    body.n, body.stream_options = 1, None
    body.response_format = body.text.format if body.text else None
    # Like vLLM without a tool server, it accepts the code interpreter and never calls it.
    functions = [tool for tool in body.tools or () if tool.get("type") != "code_interpreter"]
    for tool in functions:
        require(tool.get("type") == "function", "Only function tools are supported.", "tools")
    asked = body.tool_choice or "auto"
    toolbox = Toolbox(
        convert(functions, list[FunctionSpec], "tools"),
        "none" if asked == "auto" and not functions else asked,
        parallel=body.parallel_tool_calls is not False,
        has_result=_items(body)[-1].type == "function_call_output",
    )
    toolbox.check(options)
    turns = [("system", body.instructions)] if body.instructions else []
    turns += [*history, *turns_of(body)]
    generation = Generation(
        "responses",
        body.request_id or f"resp_{token_hex(8)}",
        options,
        body,
        [render(turns, body, options)],
        body.max_output_tokens,
        (body.top_logprobs or 0)
        if "message.output_text.logprobs" in (body.include or ())
        else None,
        toolbox,
        reasons=body.reasoning is not None and body.reasoning.get("effort") != "none",
    )
    events = _events(generation, _in_progress(generation, body, toolbox))
    return generation, _numbered(events) if body.stream else _whole(events)


def turns_of(body: ResponsesBody) -> list[tuple[str, str]]:
    return [(i.role, text_of(i.content) + i.arguments + text_of(i.output)) for i in _items(body)]


def _items(body: ResponsesBody) -> list[InputItem]:
    return (
        [InputItem(role="user", content=body.input)] if isinstance(body.input, str) else body.input
    )


def _in_progress(generation: Generation, body: ResponsesBody, toolbox: Toolbox) -> Json:
    choice = toolbox.choice
    return {
        "id": generation.id,
        "created_at": generation.created,
        "incomplete_details": None,
        "instructions": body.instructions,
        "metadata": None,
        "model": generation.options.model,
        "object": "response",
        "output": [],
        "parallel_tool_calls": toolbox.parallel,
        "temperature": 1.0 if body.temperature is None else body.temperature,
        "tool_choice": choice
        if isinstance(choice, str)
        else {"name": choice.name, "type": "function"},
        "tools": Raw(encode(body.tools or [])),
        "top_p": body.top_p or 1.0,
        "background": bool(body.background),
        "max_output_tokens": generation.choices[0].limit,
        "previous_response_id": body.previous_response_id,
        "reasoning": body.reasoning,
        "status": "in_progress",
        "top_logprobs": body.top_logprobs,
        "truncation": "disabled",
        "usage": None,
    }


def _events(generation: Generation, response: Json) -> Events:
    [choice] = generation.choices
    output = OutputItems(choice.answer, generation.top_logprobs)
    yield {"response": response, "type": "response.created"}
    yield {"response": response, "type": "response.in_progress"}
    yield STEP
    for [(_, taken)] in generation.steps():
        for token in taken:
            yield from output.add(token)
        if generation.unfinished:
            yield STEP
    status = "incomplete" if choice.finish_reason in ("length", "abort") else "completed"
    yield from output.close(status)
    ending = {
        "status": "cancelled" if choice.finish_reason == "abort" else status,
        "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
        "output": output.items,
        "usage": {
            "input_tokens": generation.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": choice.count,
            "output_tokens_details": {"reasoning_tokens": output.reasoning_tokens},
            "total_tokens": generation.prompt_tokens + choice.count,
        },
    }
    yield {"response": response | ending, "type": f"response.{status}"}


def _numbered(events: Events) -> Events:
    number = 0
    for event in events:
        if isinstance(event, dict):
            event["sequence_number"] = number
            number += 1
        yield event


def _whole(events: Events) -> Events:
    last: Json = {}
    for event in events:
        if isinstance(event, dict):
            last = event
        else:
            yield event
    yield last["response"]
