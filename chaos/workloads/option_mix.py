"""A completion of token ids with a random mix of options, each of which is valid by itself."""

from collections.abc import Callable
from random import Random

from chaos.wire import Profile
from chaos.workloads import fields
from chaos.workloads.base import COMPLETIONS, Request
from chaos.workloads.constraints import random_constraint
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker
from chaos.workloads.sampling import KNOBS

_GRAMMARS = ("regex", "choice", "json")
FEATURES = (*KNOBS, *_GRAMMARS, "n", "echo-logprobs", "prompt_logprobs", "return_token_ids")
# With a grammar, these could leave no token to choose.
_MASKS = ("allowed_token_ids", "bad_words", "min_tokens", "ignore_eos", "stop_token_ids")
# Only some servers take these, or take them beside any other option.
_REFUSABLE: dict[str, Callable[[Random, Profile], object]] = {
    "priority": lambda rng, _: rng.randint(-2, 2),
    "cache_salt": lambda rng, _: rng.choice("ab"),
    "truncate_prompt_tokens": lambda rng, _: rng.choice((1, 15, 16, 17, 64)),
    "logprob_token_ids": lambda rng, profile: sorted(set(fields.token_ids(rng, profile, 3))),
    "repetition_detection": lambda rng, _: {
        "min_pattern_size": 1,
        "max_pattern_size": rng.randint(1, 4),
        "min_count": rng.randint(2, 3),
    },
}
_KNOB_SHARE, _REFUSABLE_SHARE, _PRIORITY_SHARE = 0.1, 0.04, 0.3
# The low ids are special tokens and single bytes.
_FIRST_WORD = 300


def prompt_ids(rng: Random, profile: Profile, length: int) -> list[int]:
    """Many repeat themselves, so that n-gram speculation has something to propose."""
    words = range(min(_FIRST_WORD, profile.token_ids // 2), profile.token_ids)
    period = rng.choices(words, k=rng.choice((3, 11, length, length)))
    return [rng.choice(words), *period * (length // len(period) + 1)][:length]


def request(
    rng: Random, profile: Profile, prompt: list[int], tokens: int, is_whole: bool = False
) -> Request:
    """`is_whole`: one sequence that uses all of its tokens, so that its size is known."""
    features = profile.features
    body: Json = {"prompt": prompt, "max_tokens": tokens}
    body |= fields.delivery(rng, 0.8 if is_whole else 0.6)
    body |= fields.randomness(rng, profile, several=0 if is_whole else 0.15)
    body |= fields.logprobs(rng, profile, COMPLETIONS, share=0.8)
    draws = {name: draw for name, draw in KNOBS.items() if name in features}
    body |= {name: draw(rng, profile) for name, draw in draws.items() if rng.random() < _KNOB_SHARE}
    for name, draw in _REFUSABLE.items():
        if rng.random() < (_PRIORITY_SHARE if name == "priority" else _REFUSABLE_SHARE):
            body[name] = draw(rng, profile)
    wanted = {
        "ignore_eos": is_whole or rng.random() < 0.5,
        "return_token_ids": rng.random() < 0.9,
    }
    body |= {name: True for name, is_wanted in wanted.items() if is_wanted and name in features}
    if "seed" in features and body["temperature"] and rng.random() < 0.8:
        body["seed"] = rng.getrandbits(31)
    if "min_tokens" in body:
        body["min_tokens"] = min(body["min_tokens"], tokens)
    if "prompt_logprobs" in features and not body.get("stream") and rng.random() < 0.4:
        body["prompt_logprobs"] = min(rng.choice((0, 1, 3)), profile.max_logprobs)
    elif "echo-logprobs" in features and rng.random() < 0.06:
        body["echo"] = True
    if not is_whole and rng.random() < 0.15:
        body["stop"] = rng.sample("aeinrst", 2)
    if profile.media.models and rng.random() < 0.7:
        body["model"] = rng.choice(profile.media.models)
    if (kind := rng.choice(_GRAMMARS)) in features and rng.random() < 0.15:
        body = {name: value for name, value in body.items() if name not in _MASKS}
        body |= random_constraint(rng, profile, kind, new_marker(rng)).fields(profile)
    return Request(COMPLETIONS, body, invites_refusal=not body.keys().isdisjoint(_REFUSABLE))
