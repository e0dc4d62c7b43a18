"""Builders of small responses, correct unless a test says otherwise."""

import json

from chaos.protocol import Traits, open_reader

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
RESPONSES = "/v1/responses"
DONE = b"data: [DONE]\n\n"
STREAM = {"stream": True}
COUNTED = {"stream": True, "stream_options": {"include_usage": True}}


def sse(*events):
    return b"".join(
        event if isinstance(event, bytes) else b"data: %b\n\n" % json.dumps(event).encode()
        for event in events
    )


def read(path, body, *events, finish=True, **traits):
    reader = open_reader(path, body, Traits(**traits))
    if body.get("stream"):
        for number, event in enumerate(events):
            reader.feed(sse(event), float(number))
    else:
        [whole] = events
        reader.feed(whole if isinstance(whole, bytes) else json.dumps(whole).encode(), 0.0)
    if finish:
        reader.finish()
    return reader


def found(reader):
    return [f"{violation.check}/{violation.detail}" for violation in reader.violations]


def token(text, logprob=-0.5, top=()):
    alternatives = [{"token": "t", "logprob": value} for value in top]
    return {"token": text, "logprob": logprob, "top_logprobs": alternatives}


def chunk(text=None, finish=None, *, index=0, tokens=None, delta=None, **fields):
    choice = {"index": index, "delta": delta or {"content": text}, "finish_reason": finish}
    if tokens is not None:
        entries = [token(entry) if isinstance(entry, str) else entry for entry in tokens]
        choice["logprobs"] = {"content": entries}
    return {"id": "one", "choices": [choice | fields]}


def completion(text, finish=None, *, index=0, tokens=None, values=None):
    choice = {"index": index, "text": text, "finish_reason": finish}
    if tokens is not None:
        values = values or [-0.5] * len(tokens)
        tops = [None if value is None else {"t": value} for value in values]
        choice["logprobs"] = {"tokens": tokens, "token_logprobs": values, "top_logprobs": tops}
    return {"id": "one", "choices": [choice]}


def usage(generated, prompt=5, total=None):
    counts = {
        "prompt_tokens": prompt,
        "completion_tokens": generated,
        "total_tokens": prompt + generated if total is None else total,
    }
    return {"id": "one", "choices": [], "usage": counts}


def observed(reader):
    """Everything that a caller can see."""
    return (
        reader.answer(),
        reader.violations,
        reader.error,
        reader.chunks,
        len(reader.token_times),
        reader.done,
        reader.refused,
        reader.in_tool_call,
        reader.response_id,
    )
