"""Answers that depend on their prompt, and their comparison with a pass that reads no cache."""

from collections.abc import Iterator
from functools import partial
from random import Random

from chaos.core.calibration import DIFFERING_TOKENS, SPAN_TOKENS, difference, gaps
from chaos.protocol import Answer, Choice, Violation
from chaos.protocol.kinds import SCORES_DIFFER
from chaos.util.text import shorten
from chaos.wire import Profile
from chaos.workloads import fields, prompts
from chaos.workloads.base import COMPLETIONS, Request, Session
from chaos.workloads.fields import Json
from chaos.workloads.markers import markers_in, new_marker

ANSWER_TOKENS = SPAN_TOKENS
# The request that confirms a difference names the finding here, where a replay can read it.
DETAIL_FIELD = "user"
# In characters, which are never fewer than the tokens: the marker, the cue and the answer.
_OVERHEAD = 130 + ANSWER_TOKENS
_LENGTHS = (300, 400, 600, 600, 900, 900, 1500, 5000)
_CUE_WORDS = 5


def prompt(rng: Random, profile: Profile, shared: Random | None = None) -> str:
    """A list, and a few words from any depth of it, which a trained model goes on copying.

    The same `shared` gives the same list, cut at another length.
    """
    length = max(20, min(rng.choice(_LENGTHS), profile.context_length - _OVERHEAD))
    length = rng.randint(length * 2 // 3, length)
    source = shared or Random(rng.random())
    items = (
        f"{source.choice(prompts.WORDS)} {source.randrange(100)}" for _ in range(length // 7 + 1)
    )
    words = " ".join(items)[:length].split()
    at = rng.randrange(max(1, len(words) - 4 * _CUE_WORDS))
    listed, cue = " ".join(words), " ".join(words[at : at + _CUE_WORDS])
    reference = f"Reference {new_marker(rng)}."
    start = f"List: {listed}\n{reference}" if shared else f"{reference} List: {listed}"
    return f"{start}\nThe same list again: {cue}"


def answering(profile: Profile, text: str) -> Json:
    """Nothing here changes the logprobs, even where the server returns processed ones."""
    body = {"prompt": text, "max_tokens": ANSWER_TOKENS, "temperature": 0, "return_token_ids": True}
    if "ignore_eos" in profile.features:
        body["ignore_eos"] = True
    return body | fields.no_penalties(profile) | {"logprobs": min(2, profile.max_logprobs)}


def scoring(prompt: str | list[int]) -> Json:
    """vLLM computes the whole of such a prompt anew."""
    return {"prompt": prompt, "max_tokens": 1, "prompt_logprobs": 0, "return_token_ids": True}


def scorables(answer: Answer | None) -> list[Choice]:
    return [
        choice
        for choice in (answer.choices if answer else ())
        if choice.prompt_ids and DIFFERING_TOKENS <= len(choice.logprobs) == len(choice.token_ids)
    ]


def scorable(answer: Answer | None) -> Choice | None:
    return next(iter(scorables(answer)), None)


def prompt_scores(scored: Answer | None) -> list[float]:
    return scored.choices[0].prompt_logprobs if scored and scored.choices else []


def scores_of(said: Choice, scored: Answer | None) -> list[float]:
    """Those of the answer's tokens. Empty unless the server scored the sequence at its length."""
    scores = prompt_scores(scored)
    is_whole = len(scores) + 1 == len(said.prompt_ids) + len(said.token_ids)
    return scores[-len(said.token_ids) :] if is_whole else []


def rescore(said: Choice, detail: str, tolerance: float, case: str = "", text: str = "") -> Session:
    """Has the answer to `text` scored, and once more if it differs."""
    body = scoring(said.prompt_ids + said.token_ids)
    # vLLM may repeat a prompt of ids as text. Its marker must not pass for another request's then.
    if markers := markers_in(text):
        body["cache_salt"] = min(markers)
    first = scores_of(said, (yield Request(COMPLETIONS, body, case=case)))
    if first and difference(said.logprobs, first) > tolerance:
        verify = partial(confirm, said, first, detail, tolerance)
        yield Request(COMPLETIONS, body | {DETAIL_FIELD: detail}, verify=verify)


def confirm(
    said: Choice, first: list[float], detail: str, tolerance: float, answer: Answer
) -> Iterator[Violation]:
    second = scores_of(said, answer)
    if not (first and second) or difference(said.logprobs, first, second) <= tolerance:
        return
    lines = [
        *evidence("an answer's", said.logprobs, first, second, tolerance),
        f"The prompt has {len(said.prompt_ids)} tokens. The answer is {shorten(said.text, 200)!r}.",
    ]
    yield Violation(SCORES_DIFFER.name, detail, "\n".join(lines))


def evidence(
    whose: str, own: list[float], first: list[float], second: list[float], tolerance: float
) -> Iterator[str]:
    every = gaps(own, second)
    over = [at for at, gap in enumerate(every) if gap > tolerance]
    yield (
        f"{len(over)} of {whose} {len(every)} logprobs differ from two later scorings, by "
        f"up to {max(every):.2f} nats. The tolerance is {tolerance:.2f}."
    )
    for at in over[:5]:
        yield f"Token {at + 1} had {own[at]:.2f}, and scores {first[at]:.2f} and {second[at]:.2f}."
