"""Reproducers for docs/vllm-defects.md, with no part of the tester in them.

Usage: python examples/vllm_defects.py URL [NAME...]

The server is `vllm-chaos standin`, with its default model.
Exit status: 1 if any defect shows, 2 if a reproducer could not run.
"""

import base64
import json
import os
import random
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPException, IncompleteRead
from urllib.parse import urlsplit

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
CLOCK = {"type": "function", "function": {"name": "get_time", "parameters": {"type": "object"}}}
JSON = {"Content-Type": "application/json"}


def connect(url, timeout=120):
    return HTTPConnection(urlsplit(url).netloc, timeout=timeout)


def post(url, path, **body):
    """The status, or "cut", and the reply's JSON: one document, or a stream's events."""
    with closing(connect(url)) as connection:
        connection.request("POST", path, json.dumps(body), JSON)
        response = connection.getresponse()
        try:
            data = response.read()
        except IncompleteRead:
            return "cut", []
    events = [line[6:] for line in data.split(b"\n") if line.startswith(b"data: {")]
    return response.status, [json.loads(document) for document in events or [data]]


def chat(url, text, **body):
    """The messages of a whole answer, or the deltas of a streamed one."""
    _, documents = post(url, CHAT, messages=[{"role": "user", "content": text}], **body)
    choices = [choice for document in documents for choice in document["choices"]]
    return [choice.get("delta") or choice.get("message") or {} for choice in choices]


def joined(messages, field):
    return "".join(message.get(field) or "" for message in messages).strip()


def stream_differs(url, text, field, **body):
    whole, streamed = (chat(url, text, stream=stream, **body) for stream in (False, True))
    if joined(whole, field) != joined(streamed, field):
        return f"{joined(whole, field)!r} is streamed as {joined(streamed, field)!r}"
    return None


def arguments_first(url):
    """The stand-in puts `arguments` before `name` in one call of fifty."""
    for seed in range(400):
        deltas = chat(url, "Time?", tools=[CLOCK], seed=seed, temperature=1, stream=True)
        calls = [call["function"] for delta in deltas for call in delta.get("tool_calls") or ()]
        if '"name"' in (arguments := joined(calls, "arguments")):
            return f"seed {seed} gives the arguments {arguments!r}"
    return None


def held_back_end(url):
    """Some seeds call the tool and write no text."""
    ask = partial(stream_differs, url, "Repeat this word: forest<", "content", tools=[CLOCK])
    found = (ask(seed=seed, temperature=1) for seed in range(60))
    return next((told for told in found if told and "forest<" in told), None)


def repeated_prompt(url):
    """The tokens spell "Hello " and the first two bytes of a four-byte character."""
    _, [reply] = post(url, COMPLETIONS, prompt=[19556, 216, 23159], max_tokens=8, temperature=0)
    text = reply["choices"][0]["text"]
    return f"the answer is {text!r}" if "Hello" in text else None


def lost_prompt_logprobs(url):
    """The choices of a long prompt begin in different steps, and a busy server merges those."""

    def has_nulls(number):
        body = {"prompt": f"{number}" + " the" * 700, "max_tokens": 8, "n": 8, "temperature": 1}
        _, events = post(url, COMPLETIONS, echo=True, logprobs=1, stream=True, **body)
        scores = [(c["logprobs"] or {}) for event in events for c in event.get("choices", ())]
        return any(score.get("token_logprobs", []).count(None) > 1 for score in scores)

    with ThreadPoolExecutor(4) as pool:
        hits = sum(pool.map(has_nulls, range(8)))
    return f"{hits} of 8 answers have a choice with no prompt logprobs" if hits else None


def single_call_refused(url):
    body = {"messages": [{"role": "user", "content": "Time?"}], "tools": [CLOCK]}
    status, [reply] = post(url, CHAT, **body, parallel_tool_calls=False)
    return f"it gets {status}: {reply['error']['message']}" if status != 200 else None


def kept_stop(url):
    text = joined(chat(url, "Repeat this word: river", temperature=0, stop="iv"), "content")
    return f"the answer is {text!r}" if "iv" in text else None


def leaked_header(url):
    for tokens in range(1, 40):
        _, [reply] = post(url, RESPONSES, input="Hi", temperature=0, max_output_tokens=tokens)
        parts = [part for item in reply["output"] for part in item.get("content") or ()]
        if "<|" in (text := joined(parts, "text")):
            return f"{tokens} tokens give {text!r}"
    return None


def cut_call_refused(url):
    schema = {"type": "object", "properties": {"zone": {"type": "string"}}, "required": ["zone"]}
    body = {
        "model": call(url, "GET", "/v1/models")["data"][0]["id"],
        "messages": [{"role": "user", "content": "Time?"}],
        "tools": [{"name": "get_time", "input_schema": schema}],
        "tool_choice": {"type": "tool", "name": "get_time"},
    }
    for tokens in range(1, 60):
        status, [reply] = post(url, "/v1/messages", **body, temperature=0, max_tokens=tokens)
        if status == 400:
            return f"{tokens} tokens give 400: {reply['error']['message']}"
    return None


def invalid(path, wrong_status, url, **fields):
    body = {"input": "Hi", "stream": True} if path == RESPONSES else {"prompt": "Hi"}
    status, _ = post(url, path, **body, **fields)
    return f"{json.dumps(fields)} gets: {status}" if status == wrong_status else None


def generate(url, **sampling):
    return post(url, "/inference/v1/generate", token_ids=[70], sampling_params=sampling)[0]


def empty_trace(url):
    return "it gets 500" if generate(url, trace_decode_token_ids=[]) == 500 else None


def kills(url, **fields):
    post(url, COMPLETIONS, prompt="Hi", max_tokens=4, **fields)
    return is_down(url)


def huge_budget(url):
    generate(url, max_tokens=2**31 - 1)
    return is_down(url)


def is_down(url):
    try:
        status, _ = post(url, COMPLETIONS, prompt="Hi", max_tokens=1)
    except (OSError, HTTPException) as error:
        status = error
    return f"the next request gets: {status}" if status != 200 else None


def call(url, method, path):
    with closing(connect(url)) as connection:
        connection.request(method, path, "{}", JSON)
        return json.load(connection.getresponse())


def resume_while_asleep(url):
    """On a GPU this can kill the engine."""
    try:
        call(url, "POST", "/sleep")
        call(url, "POST", "/resume")
        status, _ = post(url, COMPLETIONS, prompt="Hi", max_tokens=1)
        is_asleep = call(url, "GET", "/is_sleeping")["is_sleeping"]
    finally:
        call(url, "POST", "/wake_up")
    return "a request is answered while it sleeps" if is_asleep and status == 200 else None


def paused_response_is_cut(url):
    call(url, "POST", "/pause")
    try:
        status, _ = post(url, RESPONSES, input="Hi", stream=True)
    finally:
        call(url, "POST", "/resume")
    return "the stream is cut with no error" if status == "cut" else None


def background_stays_queued(url):
    call(url, "POST", "/pause")
    try:
        _, (response,) = post(url, RESPONSES, input="Hi", max_output_tokens=2, background=True)
        time.sleep(1)
    finally:
        call(url, "POST", "/resume")
    post(url, RESPONSES, input="Hi", max_output_tokens=200, store=False)
    status, _ = post(url, f"{RESPONSES}/{response['id']}/cancel")
    return "it has not run, and can still be cancelled" if status == 200 else None


@contextmanager
def running_stream(url):
    """A long answer that has begun."""
    body = {"prompt": "Hi", "max_tokens": 500, "ignore_eos": True, "stream": True}
    with closing(connect(url)) as connection:
        connection.request("POST", COMPLETIONS, json.dumps(body), JSON)
        stream = connection.getresponse()
        stream.readline()
        yield stream


def reset_fails(url):
    with running_stream(url):
        status, documents = post(url, "/reset_prefix_cache?reset_running_requests=true")
    return f"{status}: {documents}" if status == 500 else None


def abort_misses_streams(url):
    with ExitStack() as stack:
        streams = [stack.enter_context(running_stream(url)) for _ in range(12)]
        call(url, "POST", "/abort_requests")
        missed = sum(b'"finish_reason":"length"' in stream.read() for stream in streams)
    return f"{missed} of 12 streams run to their end" if missed else None


def queue_stays_full(url):
    """It leaves the server refusing every request until it is restarted."""
    for _ in range(8):
        post(url, COMPLETIONS, prompt="Hi", max_tokens=1, stop="\ud800")
    return is_down(url)


def abort_fails(url):
    post(url, COMPLETIONS, prompt="Hi", max_tokens=1, request_id="\ud800")
    status, documents = post(url, "/abort_requests")
    return f"{status}: {documents}" if status == 500 else None


def long_prompt_waits(url):
    """While it waits, so does every later request."""
    with closing(connect(url, timeout=15)) as connection:
        body = {"prompt": [70] * 200, "max_tokens": 1}
        connection.request("POST", COMPLETIONS, json.dumps(body), JSON)
        try:
            connection.getresponse()
        except TimeoutError:
            return "an idle server gives no token in 15 s"
    return None


def greedy(url, prompt):
    body = {"max_tokens": 8, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    _, [reply] = post(url, COMPLETIONS, prompt=prompt, **body)
    return reply["choices"][0]["token_ids"]


def uncomputed_blocks(url):
    """An urgent prompt must need its last block in the step in which a long one fills the cache."""
    rng = random.Random()

    def score(prompt, **body):
        body |= {"max_tokens": 1, "logprobs": 0, "allowed_token_ids": [70]}
        _, [reply] = post(url, COMPLETIONS, prompt=prompt, **body)
        return reply["choices"][0]["logprobs"]["token_logprobs"][0]

    for number in range(1, 101):
        long, urgent = (rng.choices(range(70, 999), k=n) for n in (700, 64 * rng.randint(2, 5) + 1))
        # A prompt that is alone is not cut into chunks.
        with ThreadPoolExecutor() as pool, running_stream(url):
            preempted = pool.submit(score, long, priority=1)
            time.sleep(rng.uniform(0, 0.03))
            score(urgent)
        wrong, right = preempted.result(), score(long, cache_salt=str(rng.random()))
        if abs(wrong - right) > 0.03:
            return f"in try {number}, a logprob of {right:.2f} becomes {wrong:.2f}"
    return None


def changes_beside_another(url, prompt):
    alone = greedy(url, prompt)
    with running_stream(url):
        beside = greedy(url, prompt)
    return f"{alone} becomes {beside} beside another request" if alone != beside else None


gets_500, is_cut = partial(invalid, COMPLETIONS, 500), partial(invalid, RESPONSES, "cut")


def show(url, picture, **body):
    content = [{"type": "image_url", "image_url": {"url": picture}}]
    return post(url, CHAT, messages=[{"role": "user", "content": content}], max_tokens=1, **body)


def plain_data_url(url):
    status, documents = show(url, "data:,a")
    return f"{status}: {documents}" if status == 501 else None


def picture_after_refusal(url):
    """The server must not have seen the picture before."""
    data = base64.b64encode(b"P6 32 32 255 " + os.urandom(3 * 32 * 32)).decode()
    picture = f"data:image/x-portable-pixmap;base64,{data}"
    show(url, picture, logprobs=True, top_logprobs=999)
    return "the valid request gets 500" if show(url, picture)[0] == 500 else None


DEFECTS = {
    "arguments-first": arguments_first,
    "held-back-end": held_back_end,
    "repeated-prompt": repeated_prompt,
    "lost-prompt-logprobs": lost_prompt_logprobs,
    "surrogate-stop": partial(gets_500, stop="\ud800"),
    "surrogate-bad-word": partial(gets_500, bad_words=["\ud800"]),
    "surrogate-request-id": partial(gets_500, request_id="\ud800"),
    "endless-grammar": partial(gets_500, structured_outputs={"grammar": "root ::= root"}),
    "endless-schema": partial(gets_500, structured_outputs={"json": {"$ref": "#"}}),
    "impossible-regex": partial(gets_500, structured_outputs={"regex": r"[^\s\S]"}),
    "late-logprobs-check": partial(
        is_cut, top_logprobs=21, include=["message.output_text.logprobs"]
    ),
    "surrogate-user": partial(is_cut, user="\ud800"),
    "mistyped-constraint": partial(gets_500, structured_outputs=0.5),
    "huge-repetition-count": partial(
        gets_500, repetition_detection={"max_pattern_size": 2, "min_count": 2**70}
    ),
    "surrogate-session-id": partial(gets_500, session_id="\ud800"),
    "surrogate-extra-argument": partial(gets_500, vllm_xargs={"a": "\ud800"}),
    "surrogate-white-space": partial(
        gets_500, structured_outputs={"json": {"type": "object"}, "whitespace_pattern": "\ud800"}
    ),
    "late-grammar-check": partial(is_cut, structured_outputs={"grammar": "x"}),
    "late-thinking-check": partial(is_cut, thinking_token_budget=2),
    "null-truncation": partial(is_cut, truncation=None),
    "late-bias-check": partial(is_cut, logit_bias={"99999999": 1}),
}
# Each of these needs another server or an option of it, which the docs give.
WITH_OPTIONS = {
    "long-allowlist": partial(kills, allowed_token_ids=list(range(1025))),
    "long-bias": partial(kills, logit_bias=dict.fromkeys(map(str, range(1025)), 1)),
    "long-stop-list": partial(kills, stop_token_ids=list(range(100, 228)), min_tokens=1),
    "huge-budget": huge_budget,
    "empty-trace": empty_trace,
    "answer-after-reasoning": partial(
        stream_differs, text="Tell me a story.", field="content", temperature=0, stream_interval=9
    ),
    "swallowed-json": partial(
        stream_differs,
        text="Hi",
        field="content",
        temperature=0,
        response_format={"type": "json_object"},
    ),
    "padded-mamba-state": partial(changes_beside_another, prompt=[1437]),
    "uncomputed-blocks": uncomputed_blocks,
    "long-prompt-waits": long_prompt_waits,
    "queue-stays-full": queue_stays_full,
    "abort-fails": abort_fails,
    "parser-context": is_cut,
    "plain-data-url": plain_data_url,
    "picture-after-refusal": picture_after_refusal,
    "kept-stop": kept_stop,
    "leaked-header": leaked_header,
    "cut-call-refused": cut_call_refused,
    "single-call-refused": single_call_refused,
    "resume-while-asleep": resume_while_asleep,
    "paused-response-is-cut": paused_response_is_cut,
    "background-stays-queued": background_stays_queued,
    "reset-fails": reset_fails,
    "abort-misses-streams": abort_misses_streams,
}

if __name__ == "__main__":
    known = DEFECTS | WITH_OPTIONS
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(known):
        print(__doc__, f"Names: {', '.join(known)}", sep="\n", file=sys.stderr)
        sys.exit(2)
    shown = False
    for name in sys.argv[2:] or DEFECTS:
        try:
            told = known[name](sys.argv[1])
        except Exception:  # Python would exit 1, which here means that a defect shows.
            traceback.print_exc()
            sys.exit(2)
        print(f"{name}: {told or 'does not show'}", flush=True)
        shown |= told is not None
    sys.exit(shown)
