"""Tells which adapter answered, or which picture the model saw.

A request allows one token only, so every model writes the same answer. Its logprobs are taken
before that mask, and differ with the weights and with the prompt.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations
from random import Random
from statistics import median
from typing import Any

from chaos.core.findings import FindingKind
from chaos.core.media import Fingerprint, Fingerprints
from chaos.protocol import Answer, Violation, api_at
from chaos.wire import Profile
from chaos.workloads import prompts
from chaos.workloads.base import Verify
from chaos.workloads.fields import Json

NEEDS = ("allowed_token_ids", "return_token_ids", "logprobs")
QUESTIONS = 4
# More would tell nothing: a trained model soon expects a token that it has repeated.
TOKENS = 5
# Past a block of the KV cache, so that the prefix cache has a part in the answer.
_WORDS = 70
# In nats and in tolerances: the least difference that counts though it resembles nothing else.
_LEAST_DAMAGE, _DAMAGE = 1.0, 4
# How much closer an answer must be to another's fingerprint than to its own.
_CLOSER = 3


def question(profile: Profile, number: int) -> str:
    rng = Random(f"question {number}")
    return f"Write a story about {prompts.words(rng, min(_WORDS, profile.context_length // 8))}."


def forcing(profile: Profile, path: str, number: int) -> Json:
    """The fields besides the prompt. Tokenizers keep their special tokens among the low ids."""
    token = Random(f"token {number}").randrange(profile.token_ids // 2, profile.token_ids)
    forced = {"allowed_token_ids": [token], "return_token_ids": True, "temperature": 0}
    return forced | {"max_tokens": TOKENS} | api_at(path).logprobs(0)


def uncached(rng: Random) -> Json:
    return {"cache_salt": f"{rng.getrandbits(64):016x}"}


def digest(body: Mapping[str, Any]) -> str:
    parts = [body.get(name) for name in ("model", "prompt", "messages", "allowed_token_ids")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def logprobs_of(answer: Answer | None) -> list[float]:
    """Empty unless the answer is whole."""
    logprobs = answer.choices[0].logprobs if answer and answer.choices else []
    return logprobs if len(logprobs) == TOKENS else []


def distance(one: list[float], other: list[float]) -> float:
    return math.dist(one, other) / math.sqrt(len(one))


def damage_limit(known: Fingerprints) -> float:
    return max(_LEAST_DAMAGE, _DAMAGE * known.tolerance)


def alike(known: Fingerprints) -> list[tuple[str, str]]:
    """The pairs of subjects that cannot be told apart."""
    rows = _by_subject(known)
    pairs = combinations(rows, 2)
    return [(a, b) for a, b in pairs if not _differ(rows[a], rows[b], known.tolerance)]


def check_for(
    known: Fingerprints, body: Mapping[str, Any], kind: FindingKind, subject: str
) -> Verify | None:
    """`subject` is the word for one, such as "adapter"."""
    own = known.by_request.get(digest(body))
    return partial(_compare, known, own, kind, subject) if own else None


def _compare(
    known: Fingerprints, own: Fingerprint, kind: FindingKind, subject: str, answer: Answer
) -> Iterator[Violation]:
    if not (got := logprobs_of(answer)):
        return
    off = distance(got, own.logprobs)
    if (other := known.without_effect.get(own.subject)) and off <= known.tolerance:
        said = f"The {subject} has no effect: {own.subject} gets the very logprobs of {other}."
        yield Violation(kind.name, "no-effect", said)
    if other or off <= known.tolerance:
        return
    rows = _by_subject(known)
    rivals = (
        (distance(got, row[own.question]), name)
        for name, row in rows.items()
        if own.question in row and _differ(row, rows[own.subject], known.tolerance)
    )
    nearest, rival = min(rivals, default=(math.inf, ""))
    figures = (
        f"They are {_listed(got)}, and were {_listed(own.logprobs)}. That is {off:.2f} nats away, "
        f"and the tolerance is {known.tolerance:.2f}."
    )
    if nearest <= min(known.tolerance, off / _CLOSER):
        said = f"A request for {own.subject} got the logprobs of {rival}."
        yield Violation(kind.name, f"wrong-{subject}", f"{said}\n{figures}")
    elif off > damage_limit(known):
        said = f"A request for {own.subject} got other logprobs than before the load."
        yield Violation(kind.name, "answer-changed", f"{said}\n{figures}")


def _by_subject(known: Fingerprints) -> dict[str, dict[int, list[float]]]:
    rows: dict[str, dict[int, list[float]]] = {}
    for one in known.by_request.values():
        rows.setdefault(one.subject, {})[one.question] = one.logprobs
    return rows


def _differ(one: dict[int, list[float]], other: dict[int, list[float]], tolerance: float) -> bool:
    """For most questions, since one of them may be unusually sensitive to rounding."""
    gaps = [distance(one[number], other[number]) for number in one.keys() & other.keys()]
    return bool(gaps) and median(gaps) > 2 * tolerance


def _listed(logprobs: list[float]) -> str:
    return " ".join(f"{value:.2f}" for value in logprobs)
