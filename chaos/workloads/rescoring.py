"""Answers that depend on their prompt, and their comparison with a pass that reads no cache."""

from random import Random

from chaos.core.calibration import DIFFERING_TOKENS
from chaos.protocol import Answer, Choice
from chaos.wire import Profile
from chaos.workloads import fields, prompts
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker

ANSWER_TOKENS = 32
FRESH = "Reference"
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
    reference = f"{FRESH} {new_marker(rng)}."
    start = f"List: {listed}\n{reference}" if shared else f"{reference} List: {listed}"
    return f"{start}\nThe same list again: {cue}"


def answering(profile: Profile, text: str) -> Json:
    """Nothing here changes the logprobs, even where the server returns processed ones."""
    body = {"prompt": text, "max_tokens": ANSWER_TOKENS, "temperature": 0, "return_token_ids": True}
    if "ignore_eos" in profile.features:
        body["ignore_eos"] = True
    return body | fields.no_penalties(profile) | {"logprobs": min(2, profile.max_logprobs)}


def scoring(ids: list[int]) -> Json:
    """vLLM computes the whole of such a prompt anew."""
    return {"prompt": ids, "max_tokens": 1, "prompt_logprobs": 0, "return_token_ids": True}


def scorable(answer: Answer | None) -> Choice | None:
    choice = answer.choices[0] if answer and answer.choices else None
    if choice and choice.prompt_ids and len(choice.logprobs) == len(choice.token_ids):
        return choice if len(choice.token_ids) >= DIFFERING_TOKENS else None
    return None


def scores_of(said: Choice, scored: Answer | None) -> list[float]:
    """Those of the answer's tokens. Empty unless the server scored the sequence at its length."""
    scores = scored.choices[0].prompt_logprobs if scored and scored.choices else []
    is_whole = len(scores) + 1 == len(said.prompt_ids) + len(said.token_ids)
    return scores[-len(said.token_ids) :] if is_whole else []


def difference(logprobs: list[float], *scorings: list[float]) -> float:
    """By how much several tokens differ from all their scores, beyond how those differ."""
    gaps = (
        min(abs(own - score) for score in scores) - (max(scores) - min(scores))
        for own, *scores in zip(logprobs, *scorings, strict=True)
    )
    return float(sorted(gaps)[-DIFFERING_TOKENS])
