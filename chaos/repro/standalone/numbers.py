"""Signs in embeddings, scores and logprobs. Each docstring is what a sound server does."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import struct
from typing import Any

from chaos.repro.standalone.answers import all_choices, asked, documents, whole
from chaos.repro.standalone.client import ReceivedReply, send
from chaos.repro.standalone.signs import Seen


def inputs_of(reply: ReceivedReply) -> list[Any]:
    body = asked(reply)
    names = ("input", "documents", "text_2", "data_2", "items")
    inputs = next(body[name] for name in names if name in body)
    return inputs if isinstance(inputs, list) and not isinstance(inputs[0], int) else [inputs]


def results_of(reply: ReceivedReply) -> list[Any]:
    document = documents(reply)[0]
    return list(document.get("data") or document.get("results") or [])


def vector_of(result: Any) -> list[Any]:
    values = result.get("embedding", result.get("probs"))
    if isinstance(values, str):
        data = base64.b64decode(values)
        return list(struct.unpack(f"<{len(data) // 4}f", data))
    return [result.get("score", result.get("relevance_score"))] if values is None else values


def results_are_wrong(seen: Seen) -> bool:
    """Each input has one result in its place, of finite numbers, and usage adds up."""
    for reply in whole(seen.replies):
        inputs, results = inputs_of(reply), results_of(reply)
        try:
            vectors = [vector_of(result) for result in results]
            if not all(math.isfinite(value) for vector in vectors for value in vector):
                return True
        except (ValueError, TypeError, struct.error):
            return True
        indexes, places = [result["index"] for result in results], range(len(inputs))
        if "query" in asked(reply):
            texts = [(one.get("document") or {}).get("text") for one in results]
            is_sound = (
                len(set(indexes) & set(places)) == len(results)
                and len(results) == len(places[: asked(reply).get("top_n") or None])
                and vectors == sorted(vectors, reverse=True)
                and all(text in (None, inputs[at]) for at, text in zip(indexes, texts))
            )
        else:
            is_sound = indexes == list(places)
        used = documents(reply)[0].get("usage") or {}
        if "embedding" in (results or [{}])[0]:
            is_sound &= all(map(any, vectors)) and bool(used.get("prompt_tokens"))
        sizes = {len(vector) for vector in vectors} | {asked(reply).get("dimensions")}
        is_sound &= used.get("prompt_tokens", used.get("total_tokens")) == used.get("total_tokens")
        if not is_sound or len(sizes - {None}) != 1:
            return True
    return False


def results_differ(seen: Seen) -> bool:
    """A text gets the same result alone and in a batch."""
    first: dict[str, list[float]] = {}
    for reply in whole(seen.replies):
        query = asked(reply).get("query") or asked(reply).get("text_1")
        for result in results_of(reply):
            key = repr([reply.request["path"], query, inputs_of(reply)[result["index"]]])
            new = vector_of(result)
            old = first.setdefault(key, new)
            size = max(math.hypot(*old), math.hypot(*new), "embedding" not in result)
            if len(old) != len(new) or math.dist(old, new) > float(seen.expected) * size:
                return True
            are_classes = "probs" in result and min(old + new) >= 0 and abs(sum(new) - 1) < 0.01
            ratios = (max(a, 1e-4) / max(b, 1e-4) for a, b in zip(old, new))
            if are_classes and any(abs(math.log(ratio)) > 2 for ratio in ratios):
                return True
    return False


def results_are_all_the_same(seen: Seen) -> bool:
    """Different texts get different results."""
    batches = [reply for reply in whole(seen.replies) if len(set(map(repr, inputs_of(reply)))) > 2]
    return any(len({repr(vector_of(one)) for one in results_of(reply)}) == 1 for reply in batches)


def scores_differ(seen: Seen) -> bool:
    """Tokens get the same logprobs when they are scored again, as the prompt of a new request."""
    gaps = [0.0]
    for body, choice in all_choices(seen.replies):
        own = dict(enumerate(choice.prompt_logprobs))
        own.update(enumerate(choice.logprobs, len(choice.prompt_ids) - 1))
        prompt = (choice.prompt_ids + choice.token_ids)[:-1]
        scoring = {"model": body["model"], "prompt": prompt, "max_tokens": 1, "prompt_logprobs": 0}
        text = json.dumps({**scoring, "return_token_ids": True})
        for _, again in all_choices([send(seen.url, {"path": "/v1/completions", "body": text})]):
            gaps += [abs(own[at] - it) for at, it in enumerate(again.prompt_logprobs) if at in own]
    print(f"The largest difference is {max(gaps):.3f} nats.")
    return max(gaps) > float(seen.expected)


def are_as_when_idle(seen: Seen) -> list[bool]:
    tolerance, idle = json.loads(seen.expected)
    found = []
    for body, choice in all_choices(seen.replies):
        parts = [body.get(name) for name in ("model", "prompt", "messages", "allowed_token_ids")]
        own = idle.get(hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16])
        if own and len(own) == len(choice.logprobs):
            print(f"{body['model']}: {choice.logprobs}, and when idle {own}")
            found.append(math.dist(own, choice.logprobs) <= tolerance * math.sqrt(len(own)))
    return found


def logprobs_have_changed(seen: Seen) -> bool:
    """The forced tokens have the logprobs that this adapter or picture gave on an idle server."""
    return not all(are_as_when_idle(seen))


def logprobs_are_anothers(seen: Seen) -> bool:
    """The forced tokens have other logprobs than with the base model, or with another picture."""
    return any(are_as_when_idle(seen))
