"""Recall probes: fixed prompts with a passage to copy, judged against the idle server's answers."""

import zlib
from collections.abc import Iterator
from functools import lru_cache, partial
from random import Random
from typing import NamedTuple

from chaos.core.calibration import (
    FIXED_TOKENS,
    Calibration,
    RecallProbe,
    difference,
    fixed_difference,
)
from chaos.protocol import Answer, Choice, Violation
from chaos.protocol.kinds import SCORES_DIFFER
from chaos.wire import Profile, SocketPlan
from chaos.workloads import fields, prompts, rescoring
from chaos.workloads.base import COMPLETIONS, Request, Session
from chaos.workloads.fields import Json
from chaos.workloads.rescoring import DETAIL_FIELD, prompt_scores, rescore, scorables, scoring

SINCE_IDLE = "recall-since-idle"
# Not those of the other prompts: `compare` relies on these being the same in every release.
_PASSAGE_WORDS = (
    "apple bird city dog earth fire gold horse iron king light money night oil paper queen road "
    "salt table water year glass house music north stone tree wind fish milk door moon bread ship"
)
_FILLER_WORDS = "the and of to in is it on as at by we or"
_LABEL = "The secret words are:"
_PASSAGE, _CUE, _RIGHT_ANSWER, _COPIED = 24, 3, 12, 8
_PREEMPTIBLE_TOKENS, _LONG_DECODE_TOKENS = 256, 4200
# A long decode costs as much as 130 answers.
_LONG_DECODE_SHARE = 0.01
# Of the answers that agree with the idle server's, in case that was wrong in the same way.
_SCORED_SHARE = 0.2
# Without prefix caching each copy is computed, and each comes back as ids.
_LONGEST_AT_ONCE = 16_384


class RecallText(NamedTuple):
    prompt: str
    passage: list[str]

    @property
    def with_right_answer(self) -> str:
        return " ".join([self.prompt, *self.passage[_CUE : _CUE + _RIGHT_ANSWER]])

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.with_right_answer.encode())

    def is_copied_by(self, said: Choice) -> bool:
        return said.text.split()[:_COPIED] == self.passage[_CUE : _CUE + _COPIED]


@lru_cache(32)
def text_of(seed: int, before: int, after: int) -> RecallText:
    """Each word around the passage is one token, in any tokenizer with words."""
    rng = Random(seed)
    passage = rng.sample(_PASSAGE_WORDS.split(), _PASSAGE)
    start, end = (" ".join(rng.choices(_FILLER_WORDS.split(), k=n)) for n in (before, after))
    whole, cue = " ".join(passage), " ".join(passage[:_CUE])
    return RecallText(f"Text: {start}\n{_LABEL} {whole}\nText: {end}\n{_LABEL} {cue}", passage)


def with_own_cache(rng: Random, body: Json) -> Json:
    """Only requests with the same salt share cached blocks."""
    return body | {"cache_salt": f"chaos-{rng.getrandbits(64):016x}"}


def confirm_change(
    probe: RecallProbe, first: list[float], tolerance: float, answer: Answer
) -> Iterator[Violation]:
    second = prompt_scores(answer)[-FIXED_TOKENS:]
    if len(first) != FIXED_TOKENS or len(second) != FIXED_TOKENS:
        return
    if fixed_difference(probe.scores, first, second) > tolerance:
        lines = [
            *rescoring.evidence("the idle server's", probe.scores, first, second, tolerance),
            f"They are the last of a fixed text of about {probe.tokens} tokens.",
        ]
        yield Violation(SCORES_DIFFER.name, SINCE_IDLE, "\n".join(lines))


class RecallSession:
    """One probe, in one of the ways in which its blocks can come to be in the cache."""

    def __init__(self, rng: Random, profile: Profile, calibration: Calibration, seed: int) -> None:
        self._rng, self._profile, self._tolerance = rng, profile, calibration.tolerance
        probes = calibration.probes
        # Long probes are rare, but get a larger share of the tokens.
        (self._probe,) = rng.choices(probes, [one.tokens**-0.75 for one in probes])
        self._text = text_of(self._probe.seed, self._probe.before, self._probe.after)
        body = rescoring.answering(profile, self._text.prompt) | fields.delivery(rng)
        self._own, self._shared = with_own_cache(rng, body), with_own_cache(Random(seed), body)

    def requests(self) -> Session:
        room = self._profile.context_length - self._probe.tokens - 1
        if self._rng.random() < _LONG_DECODE_SHARE and room >= _LONG_DECODE_TOKENS:
            return self._long_answer("long-decode", _LONG_DECODE_TOKENS)
        ways = [self._cold_then_warm, self._long_cached, self._partly_cached]
        ways += [self._after_abort, self._since_idle]
        if "prompt-lists" in self._profile.features and self._probe.tokens <= _LONGEST_AT_ONCE:
            ways.append(self._at_once)
        if room >= _PREEMPTIBLE_TOKENS and self._rng.random() < 0.05:
            # The scheduler preempts a request when it needs a new block and there is none.
            return self._long_answer("preemptible", _PREEMPTIBLE_TOKENS)
        return self._rng.choice(ways)()

    def _cold_then_warm(self) -> Session:
        yield from self._ask("cold-prefix", self._own)
        yield from self._ask("warm-prefix", self._own)

    def _long_cached(self) -> Session:
        return self._ask("warm-prefix", self._shared)

    def _partly_cached(self) -> Session:
        """The cached part ends before, inside or after the passage."""
        prompt = self._text.prompt
        start = prompt[: self._rng.randrange(len(prompt) // 8, len(prompt))]
        if (yield Request(COMPLETIONS, self._own | {"prompt": start, "max_tokens": 1})):
            yield from self._ask("warm-prefix", self._own)

    def _after_abort(self) -> Session:
        drop = SocketPlan("recall-abort", self._rng.choice(("rst", "fin")), ("queued", "token"))
        if (yield Request(COMPLETIONS, self._own | prompts.streamed(), drop=drop)) is None:
            yield from self._ask("after-abort", self._own)

    def _at_once(self) -> Session:
        """vLLM makes a request of each prompt, and they hit blocks that are still being filled."""
        copies = [self._text.prompt] * self._rng.randint(2, 4)
        return self._ask("at-once", self._own | {"prompt": copies})

    def _long_answer(self, case: str, tokens: int) -> Session:
        """Rounding soon leads it away from any idle answer, so it is always scored."""
        body = self._own | prompts.streamed() | {"max_tokens": tokens}
        request = Request(COMPLETIONS, body, is_dropped_at_rest=tokens > _PREEMPTIBLE_TOKENS)
        for said in scorables((yield request)):
            is_whole = len(said.token_ids) == tokens
            yield from rescore(said, f"recall-{case}", self._tolerance, case * is_whole)

    def _since_idle(self) -> Session:
        """Shows what prefill shares with decoding, such as weights that have changed."""
        body = scoring(self._text.with_right_answer)
        first = prompt_scores((yield Request(COMPLETIONS, body, case="since-idle")))[-FIXED_TOKENS:]
        probe, tolerance = self._probe, self._tolerance
        if len(first) == FIXED_TOKENS and fixed_difference(probe.scores, first) > tolerance:
            verify = partial(confirm_change, probe, first, tolerance)
            yield Request(COMPLETIONS, body | {DETAIL_FIELD: SINCE_IDLE}, verify=verify)

    def _ask(self, case: str, body: Json) -> Session:
        """One token that rounding tipped changes all the rest, so another answer is no proof."""
        answers = scorables((yield Request(COMPLETIONS, body, case=case)))
        unlike = [said for said in answers if not self._is_as_when_idle(said)]
        for said in unlike or answers[: self._rng.random() < _SCORED_SHARE]:
            yield from rescore(said, f"recall-{case}", self._tolerance)
        if self._probe.was_copied and not all(map(self._text.is_copied_by, answers)):
            yield from self._since_idle()

    def _is_as_when_idle(self, said: Choice) -> bool:
        if said.token_ids != self._probe.token_ids:
            return False
        return difference(said.logprobs, self._probe.logprobs) <= self._tolerance
