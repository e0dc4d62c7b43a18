"""/v1/completions."""

from secrets import token_hex

from chaos.mock import logprobs
from chaos.mock.bodies import MAX_CHOICES, CompletionBody, prompts_in
from chaos.mock.choice import GeneratedChoice
from chaos.mock.events import DONE, STEP, Events, Json
from chaos.mock.generation import Generation, Prompt
from chaos.mock.options import MockOptions
from chaos.mock.refusal import require
from chaos.mock.tokens import SpelledToken

DEFAULT_MAX_TOKENS = 16


def accept(
    body: CompletionBody, request_id: str | None, options: MockOptions
) -> tuple[Generation, Events]:
    require(body.suffix is None, "suffix is not currently supported", "suffix")
    sources = prompts_in(body.prompt, "prompt")
    require(len(sources) <= MAX_CHOICES, f"At most {MAX_CHOICES} prompts are allowed.", "prompt")
    max_tokens = DEFAULT_MAX_TOKENS if body.max_tokens is None else body.max_tokens
    generation = Generation(
        "completions",
        f"cmpl-{request_id or token_hex(8)}",
        options,
        body,
        [Prompt.of(source, body, options) for source in sources],
        max(max_tokens, 1) if body.echo else max_tokens,
        body.logprobs,
    )
    return generation, (_streamed if body.stream else _whole)(generation)


def _streamed(generation: Generation) -> Events:
    envelope = generation.envelope("text_completion")
    offsets = [0] * len(generation.choices)
    yield STEP
    for step in generation.steps():
        for choice, taken in step:
            entry = _entry(generation, choice, taken, offsets[choice.index])
            offsets[choice.index] += len(entry["text"])
            event = {**envelope, "choices": [entry]}
            if generation.continuous_usage:
                event["usage"] = generation.usage(choice)
            yield event
        if generation.unfinished:
            yield STEP
    if generation.final_usage:
        yield {**envelope, "choices": [], "usage": generation.usage()}
    yield DONE


def _whole(generation: Generation) -> Events:
    body, entries = generation.body, []
    top = body.prompt_logprobs
    if top is None and body.echo:
        top = generation.top_logprobs
    for choice, taken in (yield from generation.to_the_end()):
        prompt = generation.prompt_of(choice)
        scores = None
        if top is not None:
            scores = logprobs.for_prompt(prompt.names, prompt.ids, top, generation.weights)
        entries.append(_entry(generation, choice, taken, 0) | {"prompt_logprobs": scores})
    yield generation.envelope("text_completion") | {"choices": entries, "usage": generation.usage()}


def _entry(
    generation: Generation, choice: GeneratedChoice, taken: list[SpelledToken], offset: int
) -> Json:
    top = generation.top_logprobs
    echoed = bool(generation.body.echo) and choice.count == len(taken)
    if echoed:
        prompt = [SpelledToken(name, name) for name in generation.prompt_of(choice).names]
        taken = prompt if generation.body.max_tokens == 0 else prompt + taken
    scores = None
    if top is not None:
        scores = logprobs.for_completion([token.name for token in taken], top, offset, echoed)
    entry = {
        "index": choice.index,
        "text": "".join([token.text for token in taken]),
        "logprobs": scores,
        "finish_reason": choice.finish_reason or None,
        "stop_reason": choice.stop_reason,
        "prompt_token_ids": None,
        "token_ids": None,
    }
    if generation.body.return_token_ids and not generation.body.echo:
        _add_ids(entry, generation, choice, taken)
    return entry


def _add_ids(
    entry: Json, generation: Generation, choice: GeneratedChoice, taken: list[SpelledToken]
) -> None:
    if choice.count == len(taken):
        entry["prompt_token_ids"] = generation.prompt_of(choice).ids
        choice.digest ^= logprobs.digests(entry["prompt_token_ids"], generation.weights)[-1]
    entry["token_ids"] = [choice.id_of(token) for token in taken]
    digests = logprobs.digests(entry["token_ids"], choice.digest)[1:]
    choice.digest = digests[-1]
    if scores := entry["logprobs"]:
        top, pairs = max(1, generation.top_logprobs or 0), zip(taken, digests, strict=True)
        rows = [logprobs.in_context(token.name, digest, top) for token, digest in pairs]
        scores["token_logprobs"] = [row[0][1] for row in rows]
        scores["top_logprobs"] = [dict(row) for row in rows]
