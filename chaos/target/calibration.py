"""Measures how closely this server's answers agree with their scores, before the load starts."""

from collections.abc import Awaitable, Callable
from random import Random
from statistics import median

from chaos.core.calibration import BLOCK_TOKENS, Calibration
from chaos.protocol import Answer, Choice, FeatureProbe
from chaos.protocol.token_rules import NO_PENALTIES
from chaos.target.api import Reply
from chaos.util.text import shorten
from chaos.wire import Profile
from chaos.workloads import rescoring
from chaos.workloads.base import COMPLETIONS
from chaos.workloads.fields import Json
from chaos.workloads.rescoring import difference, scorable, scores_of, scoring

Ask = Callable[[FeatureProbe], Awaitable[tuple[Reply, Answer]]]
FEATURE = "rescoring"
NEEDS = ("completions", "prompt_logprobs", "token-ids", "return_token_ids")
USES = ("ignore_eos", *NO_PENALTIES)
_ANSWERS, _MAX_FAILURES = 12, 4
# Of the median, which a fault that strikes a minority of answers cannot raise.
_MARGIN = 8
# Two steps of a bfloat16 logit between 16 and 32. An idle server may show no rounding at all.
_LEAST_TOLERANCE = 0.25
_NO_MODEL = "Its logprobs take only a few values, as the stand-in's do, so no model computes them."


async def calibrate(ask: Ask, profile: Profile) -> Calibration | str:
    """Or why answers cannot be scored again. No prompt here can hit the prefix cache."""
    rng, noise, shifts = Random(), list[float](), list[float]()
    last = Reply()

    async def send(body: Json) -> Answer:
        nonlocal last
        last, answer = await ask(FeatureProbe(FEATURE, COMPLETIONS, body))
        return answer

    failures = 0
    while len(noise) < _ANSWERS and failures < _MAX_FAILURES:
        said = scorable(await send(rescoring.answering(profile, rescoring.prompt(rng, profile))))
        if said and _is_made_up(said):
            return _NO_MODEL
        if said and (
            scores := scores_of(said, await send(scoring(said.prompt_ids + said.token_ids)))
        ):
            damaged = scoring(_with_wrong_block(rng, said.prompt_ids) + said.token_ids)
            if shifted := scores_of(said, await send(damaged)):
                noise.append(difference(said.logprobs, scores))
                shifts.append(difference(scores, shifted))
                continue
        failures += 1
    if len(noise) < _ANSWERS // 2:
        reply = "" if last.ok else f" (It said {shorten(str(last), 160)})"
        return f"It did not return token ids and logprobs for an answer and for its prompt.{reply}"
    tolerance = max(_LEAST_TOLERANCE, _MARGIN * median(noise))
    detected = sum(shift > tolerance for shift in shifts)
    return Calibration(len(noise), median(noise), tolerance, detected)


def _is_made_up(said: Choice) -> bool:
    """A model that is sure of every token may give few values too, but all close to 0."""
    is_long = len(said.logprobs) >= rescoring.ANSWER_TOKENS // 2
    return is_long and len(set(said.logprobs)) <= 3 and median(said.logprobs) < -0.01


def _with_wrong_block(rng: Random, ids: list[int]) -> list[int]:
    size = min(BLOCK_TOKENS, len(ids))
    at = rng.randrange(len(ids) // size) * size
    return [*ids[:at], *rng.choices(ids, k=size), *ids[at + size :]]
