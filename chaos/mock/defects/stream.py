"""Defects in a reply's framing, order and bookkeeping."""

from itertools import repeat

from chaos.mock.defects.editing import each_choice, has_choices, opening, streamed, streams_choices
from chaos.mock.defects.registry import defect, rewrite
from chaos.mock.events import CUT, DONE, STEP, Events, Json, encode, frame
from chaos.mock.generation import Generation
from chaos.mock.job import Job
from chaos.mock.refusal import RefusalError, server_error


def _has_usage(generation: Generation) -> bool:
    return generation.final_usage or not streams_choices(generation)


def _empty_chunk(generation: Generation, **changes: object) -> Json:
    entry = {"index": 0, "logprobs": None, "finish_reason": None} | changes
    if generation.api == "chat":
        return generation.envelope("chat.completion.chunk") | {"choices": [entry | {"delta": {}}]}
    return generation.envelope("text_completion") | {"choices": [entry | {"text": ""}]}


@rewrite("bad-json", "An event's JSON stops short.", streamed)
def bad_json(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    yield frame(_empty_chunk(generation))[:-12] + b"\n\n"
    yield from events


@rewrite("bad-framing", "An event lacks its `data:` prefix.", streamed)
def bad_framing(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    yield encode(_empty_chunk(generation)) + b"\n\n"
    yield from events


@rewrite("changing-id", "The id changes after the first token.", streams_choices)
def changing_id(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    for event in events:
        yield event | {"id": f"{generation.id}-other"} if isinstance(event, dict) else event


@rewrite("bad-index", "An event is for a choice that was not asked for.", streams_choices)
def bad_index(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    yield _empty_chunk(generation, index=len(generation.choices))
    yield from events


@rewrite("no-finish-reason", "No choice gets a finish_reason.", has_choices)
def no_finish_reason(_: Generation, events: Events) -> Events:
    return each_choice(events, lambda entry: entry.update(finish_reason=None))


@rewrite("double-finish-reason", "A choice finishes twice.", streams_choices)
def double_finish_reason(generation: Generation, events: Events) -> Events:
    for event in events:
        yield event
        for entry in event.get("choices", ()) if isinstance(event, dict) else ():
            if reason := entry["finish_reason"]:
                yield _empty_chunk(generation, index=entry["index"], finish_reason=reason)


@rewrite("no-done", "The stream ends properly but without [DONE].", streams_choices)
def no_done(_: Generation, events: Events) -> Events:
    return (event for event in events if event != DONE)


@rewrite("data-after-done", "An event follows [DONE].", streams_choices)
def data_after_done(generation: Generation, events: Events) -> Events:
    yield from events
    yield _empty_chunk(generation)


@rewrite("error-event", "A 200 stream ends in an error event.", streams_choices)
def error_event(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    yield server_error().body()
    yield DONE


@rewrite("cut-stream", "The connection closes in mid-stream.", streamed)
def cut_stream(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    yield CUT


@rewrite("stall", "The stream stops for ever while others flow.", streamed)
def stall(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    yield from repeat(STEP)


@rewrite("keepalive-stall", "The stream stops for ever, but comments flow.", streamed)
def keepalive_stall(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    while True:
        yield from (b": keep-alive\n\n", STEP)


@rewrite("endless-event", "One event never ends, growing by 256 KiB a step.", streamed)
def endless_event(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    yield b'data: {"id":"'
    while True:
        yield from (b"x" * 2**18, STEP)


@rewrite("wrong-usage", "Usage counts five completion tokens too many.", _has_usage)
def wrong_usage(_: Generation, events: Events) -> Events:
    for event in events:
        if isinstance(event, dict) and (usage := event.get("response", event).get("usage")):
            usage["output_tokens" if "output_tokens" in usage else "completion_tokens"] += 5
        yield event


@defect("exceeds-max-tokens", "Three tokens more than max_tokens.", when=lambda g: g.max_tokens)
def exceeds_max_tokens(job: Job) -> None:
    for choice in job.generation.choices:
        choice.limit += 3
        choice.ignore_eos = True


@defect("http-500", "A valid request gets 500.")
def http_500(_: Job) -> None:
    raise server_error()


@defect("uninvited-400", "A valid request gets 400 for an internal error.")
def uninvited_400(_: Job) -> None:
    raise RefusalError("'NoneType' object is not subscriptable")
