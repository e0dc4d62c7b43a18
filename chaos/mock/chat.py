"""/v1/chat/completions."""

from collections.abc import Sequence
from itertools import pairwise
from secrets import token_hex

from chaos.mock import logprobs
from chaos.mock.bodies import Body, ChatBody, Tool, text_of
from chaos.mock.choice import GeneratedChoice
from chaos.mock.events import DONE, STEP, Events, Json
from chaos.mock.generation import Generation, Prompt
from chaos.mock.images import pictures_in
from chaos.mock.options import MockOptions
from chaos.mock.refusal import require
from chaos.mock.tokens import END, SpelledToken
from chaos.mock.tools import Toolbox


def render(turns: Sequence[tuple[str, str]], body: Body, options: MockOptions) -> Prompt:
    """Apply the chat template to (role, text) pairs."""
    require(
        "chat-template" not in options.without,
        "As of transformers v4.44, default chat template is no longer allowed, so you must "
        "provide a chat template if the tokenizer does not define one.",
    )
    roles = [role for role, _ in turns]
    if "system-role" in options.without:
        require("system" not in roles, "System role not supported")
    if "parallel-results" in options.without:
        message = "This model only supports single tool-calls at once!"
        require(("tool", "tool") not in pairwise(roles), message)
    text = "".join(f"{role}\n{content}\n" for role, content in turns)
    return Prompt.of(f"{text}assistant\n", body, options)


def accept(
    body: ChatBody, request_id: str | None, options: MockOptions
) -> tuple[Generation, Events]:
    message = "when using `top_logprobs`, `logprobs` must be set to true."
    require(body.logprobs or not body.top_logprobs, message, "top_logprobs")
    asked = body.tool_choice or ("auto" if body.tools else "none")
    toolbox = Toolbox(
        [tool.function for tool in body.tools or ()],
        asked.function if isinstance(asked, Tool) else asked,
        parallel=body.parallel_tool_calls is not False,
        has_result=body.messages[-1].role == "tool",
    )
    toolbox.check(options)
    turns = [(each.role, text_of(each.content)) for each in body.messages]
    pictures = pictures_in(body.messages, options)
    shown = [("user", " x" * picture.tokens) for picture in pictures]
    generation = Generation(
        "chat",
        f"chatcmpl-{request_id or token_hex(8)}",
        options,
        body,
        [render(shown + turns, body, options)],
        body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens,
        (body.top_logprobs or 0) if body.logprobs else None,
        toolbox,
        reasons=body.reasoning_effort not in (None, "none"),
        pictures=[picture.digest for picture in pictures],
    )
    echo = turns[-1][1] if body.echo and turns[-1][0] == "assistant" else ""
    return generation, (_streamed if body.stream else _whole)(generation, echo)


def _streamed(generation: Generation, echo: str) -> Events:
    envelope = generation.envelope("chat.completion.chunk")

    def chunk(choice: GeneratedChoice, entry: Json) -> Json:
        event = {**envelope, "choices": [entry]}
        if generation.continuous_usage:
            event["usage"] = generation.usage(choice)
        return event

    yield STEP
    for delta in [{"role": "assistant", "content": ""}, *([{"content": echo}] if echo else [])]:
        for choice in generation.choices:
            entry = {"index": choice.index, "delta": delta, "logprobs": None, "finish_reason": None}
            yield chunk(choice, entry)
    for step in generation.steps():
        for choice, taken in step:
            delta = _delta(choice, taken)
            shows_tokens = generation.top_logprobs is not None or generation.body.return_token_ids
            if delta or choice.finish_reason or shows_tokens:
                yield chunk(choice, _entry(generation, choice, taken, "delta", delta))
        if generation.unfinished:
            yield STEP
    if generation.final_usage:
        yield {**envelope, "choices": [], "usage": generation.usage()}
    yield DONE


def _whole(generation: Generation, echo: str) -> Events:
    entries = []
    for choice, taken in (yield from generation.to_the_end()):
        message: Json = {"role": "assistant", "content": None, "tool_calls": []}
        message |= _delta(choice, taken)
        for call in message["tool_calls"]:
            del call["index"]
            call["function"].setdefault("arguments", "")
        if not message["tool_calls"]:
            message["content"] = echo + (message["content"] or "")
        entries.append(_entry(generation, choice, taken, "message", message))
    prompt, top = generation.prompts[0], generation.body.prompt_logprobs
    yield generation.envelope("chat.completion") | {
        "choices": entries,
        "usage": generation.usage(),
        "prompt_logprobs": None
        if top is None
        else logprobs.for_prompt(prompt.names, prompt.ids, top, generation.weights),
    }


def _delta(choice: GeneratedChoice, taken: list[SpelledToken]) -> Json:
    delta: Json = {}
    calls: dict[int, Json] = {}
    for _, text, kind, index in taken:
        if kind == "call":
            call = choice.answer.calls[index]
            function = {"name": call.function.name}
            calls[index] = {"id": call.id, "type": "function", "index": index, "function": function}
        elif kind == "arguments":
            function = calls.setdefault(index, {"index": index, "function": {}})["function"]
            function["arguments"] = function.get("arguments", "") + text
        elif text:
            delta[kind] = delta.get(kind, "") + text
    if calls:
        delta["tool_calls"] = list(calls.values())
    return delta


def _entry(
    generation: Generation, choice: GeneratedChoice, taken: list[SpelledToken], key: str, said: Json
) -> Json:
    top = generation.top_logprobs
    scores = None if top is None else {"content": [logprobs.entry(t.name, top) for t in taken]}
    entry: Json = {"index": choice.index, key: said, "logprobs": scores, "finish_reason": None}
    if choice.finish_reason:
        # A named tool ends with "stop".
        free = generation.toolbox and isinstance(generation.toolbox.choice, str)
        called = free and choice.answer.calls and taken[-1].name == END.name
        entry["finish_reason"] = "tool_calls" if called else choice.finish_reason
        entry["stop_reason"] = choice.stop_reason
    with_ids = generation.body.return_token_ids
    entry["token_ids"] = [choice.id_of(token) for token in taken] if with_ids else None
    return entry
