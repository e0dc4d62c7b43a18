"""Measures how closely this server's answers agree with their scores, before the load starts."""

from collections.abc import Awaitable, Callable
from random import Random
from statistics import median, median_low

from chaos.core.calibration import BLOCK_TOKENS, FIXED_TOKENS, Calibration, RecallProbe, difference
from chaos.protocol import Answer, Choice, FeatureProbe
from chaos.protocol.token_rules import NO_PENALTIES
from chaos.scenario import Timeouts
from chaos.target.api import Reply
from chaos.util import clock
from chaos.util.text import shorten
from chaos.wire import Profile
from chaos.workloads import prompts, recall, rescoring
from chaos.workloads.base import COMPLETIONS
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker
from chaos.workloads.rescoring import prompt_scores, scorable, scores_of, scoring

Ask = Callable[[FeatureProbe], Awaitable[tuple[Reply, Answer]]]
FEATURE = "rescoring"
# The same with the fewest rounds, and without the recall probes.
BRIEF_FEATURE = "rounding"
NEEDS = ("completions", "prompt_logprobs", "token-ids", "return_token_ids")
USES = ("ignore_eos", "top_k", *NO_PENALTIES)
_ROUNDS, _FEWEST_ROUNDS, _MAX_FAILURES = 8, 4, 4
# A slow server gets only the fewest rounds.
_ROUNDS_SECONDS = 30.0
# Of the median, which a fault that strikes a minority of answers cannot raise. A model that copies
# is so sure of its tokens that their logprobs hide its rounding, which sampled answers show.
_GREEDY_MARGIN, _SAMPLED_MARGIN = 8, 4
# Two steps of a bfloat16 logit between 16 and 32. An idle server may show no rounding at all.
_LEAST_TOLERANCE = 0.25
_NO_MODEL = "Its logprobs take only a few values, as the stand-in's do, so no model computes them."

# The scores of a longer prompt would not fit in a reply.
_LONGEST_PROBE = 262_144
# A prompt's tokens, and the share of it that comes before the passage. The prompts end before, on
# and after the end of a block, and the answer to that of 4,080 tokens crosses position 4,096.
_PROBES = (
    *((191, 0.0), (192, 1.0), (193, 0.5), (256, 0.25), (511, 0.75), (1025, 0.1), (2048, 0.9)),
    *((4080, 0.4), (16_384, 0.6), (65_536, 0.3), (_LONGEST_PROBE, 0.02)),
)
# For the answer or the right answer, and the token that a scoring generates.
_ROOM = 49
# From the start of a passage's line to about the first word that is to be copied.
_CUE_TOKENS = 12


class _Asker:
    def __init__(self, ask: Ask, profile: Profile) -> None:
        self._ask, self._profile, self._rng = ask, profile, Random()
        self.last = Reply()

    async def send(self, body: Json) -> Answer:
        self.last, answer = await self._ask(FeatureProbe(FEATURE, COMPLETIONS, body))
        return answer

    @property
    def has_failed(self) -> bool:
        """Whether a useless last reply is the server's fault, and no limit or end of text."""
        is_whole = self.last.ok and not self.last.is_aborted
        return self.last.status == 500 or (is_whole and "ignore_eos" in self._profile.features)

    async def greedy(self, prompt: str | None = None) -> Choice | None:
        text = prompt or rescoring.prompt(self._rng, self._profile)
        body = rescoring.answering(self._profile, text)
        return scorable(await self.send(recall.with_own_cache(self._rng, body) if prompt else body))

    async def sampled(self) -> Choice | None:
        """From the whole vocabulary, so that processed logprobs are the raw ones too."""
        text = f"{new_marker(self._rng)} {prompts.words(self._rng, 8)}"
        body = rescoring.answering(self._profile, text) | {"temperature": 1, "top_p": 1}
        if "top_k" in self._profile.features:
            body["top_k"] = -1
        return scorable(await self.send(body))

    async def shift(self, said: Choice | None, wrong_block: int | None = None) -> float | None:
        """How far the answer is from its scores, with the block at that position replaced."""
        if said is None:
            return None
        ids = said.prompt_ids.copy()
        if wrong_block is not None:
            end = min(wrong_block + BLOCK_TOKENS, len(ids))
            ids[wrong_block:end] = self._rng.choices(ids, k=end - wrong_block)
        scores = scores_of(said, await self.send(scoring(ids + said.token_ids)))
        return difference(said.logprobs, scores) if scores else None

    def some_block(self, said: Choice) -> int:
        return self._rng.randrange(max(1, len(said.prompt_ids) // BLOCK_TOKENS)) * BLOCK_TOKENS


async def calibrate(
    ask: Ask, profile: Profile, timeouts: Timeouts, is_brief: bool = False
) -> Calibration | str:
    """Or why answers cannot be scored again. No prompt here can hit the prefix cache."""
    asker, rounds, failures = _Asker(ask, profile), list[tuple[float, float, float]](), 0
    deadline = clock.now() + (0 if is_brief else _ROUNDS_SECONDS)
    # Each request that hangs costs minutes.
    while failures < _MAX_FAILURES and asker.last.failure != "timeout":
        if len(rounds) >= (_ROUNDS if clock.now() < deadline else _FEWEST_ROUNDS):
            break
        said = await asker.greedy()
        if said and _is_made_up(said):
            return _NO_MODEL
        if (
            said
            and (own := await asker.shift(said)) is not None
            and (damaged := await asker.shift(said, asker.some_block(said))) is not None
            and (unsure := await asker.shift(await asker.sampled())) is not None
        ):
            rounds.append((own, unsure, damaged))
        else:
            failures += 1
    if len(rounds) < _FEWEST_ROUNDS:
        reply = "" if asker.last.ok else f" (It said {shorten(str(asker.last), 160)})"
        return f"It did not return token ids and logprobs for an answer and for its prompt.{reply}"
    greedy, sampled, _ = map(median_low, zip(*rounds, strict=True))
    tolerance = max(_LEAST_TOLERANCE, _GREEDY_MARGIN * greedy, _SAMPLED_MARGIN * sampled)
    detected = sum(damaged > tolerance for _, _, damaged in rounds)
    noise, length = max(greedy, sampled), profile.context_length
    if is_brief:
        return Calibration(len(rounds), noise, tolerance, detected)
    probes, failed = await _ask_probes(asker, length, tolerance, timeouts.first_token_limit / 2)
    return Calibration(len(rounds), noise, tolerance, detected, probes, length, failed)


def _is_made_up(said: Choice) -> bool:
    """A model that is sure of every token may give few values too, but all close to 0."""
    is_long = len(said.logprobs) >= rescoring.ANSWER_TOKENS // 2
    return is_long and len(set(said.logprobs)) <= 3 and median(said.logprobs) < -0.01


async def _ask_probes(
    asker: _Asker, context_length: int, tolerance: float, patience: float
) -> tuple[tuple[RecallProbe, ...], int]:
    """Ends with the one that fills the context, or before one whose prefill would take too long.

    Also returns the length of a probe that the server failed, or 0.
    """
    probes: list[RecallProbe] = []
    longest, seconds = min(context_length, _LONGEST_PROBE) - _ROOM, 0.0
    due = [(seed, *one) for seed, one in enumerate(_PROBES) if one[0] < longest]
    for seed, tokens, depth in [*due, (len(_PROBES) - 1, longest, _PROBES[-1][1])]:
        # Prefill is linear in short prompts, and quadratic in long ones.
        if probes and seconds * (tokens / probes[-1].tokens) ** 1.5 > patience:
            break
        bare = await asker.send(scoring(recall.text_of(seed, 1, 1).prompt))
        words = tokens - len(prompt_scores(bare)) - 1
        if not prompt_scores(bare) or words < 0:
            continue
        before, after = 1 + round(words * depth), 1 + words - round(words * depth)
        text = recall.text_of(seed, before, after)
        said, began = await asker.greedy(text.prompt), clock.now()
        scores = prompt_scores(await asker.send(scoring(text.with_right_answer))) if said else []
        seconds = clock.now() - began
        if not said or len(scores) < FIXED_TOKENS:
            return tuple(probes), tokens if asker.has_failed else 0
        shift = await asker.shift(said, before + _CUE_TOKENS) or 0.0
        logprobs, scores = _rounded(said.logprobs), _rounded(scores[-FIXED_TOKENS:])
        where = seed, before, after, text.checksum, len(said.prompt_ids)
        is_copied = text.is_copied_by(said)
        probes.append(
            RecallProbe(*where, said.token_ids, logprobs, scores, is_copied, shift > tolerance)
        )
    return tuple(probes), 0


def _rounded(logprobs: list[float]) -> list[float]:
    return [round(value, 3) for value in logprobs]
