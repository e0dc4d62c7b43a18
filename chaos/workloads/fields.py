"""Groups of request fields that several workloads draw."""

from random import Random
from typing import Any

from chaos.protocol import api_at
from chaos.protocol.pooling import POOLING_APIS
from chaos.protocol.token_rules import NO_PENALTIES
from chaos.wire import Profile
from chaos.workloads import prompts
from chaos.workloads.base import CHAT, COMPLETIONS, TEXT_APIS

Json = dict[str, Any]


def text_api(rng: Random, profile: Profile) -> str:
    served = [path for path in (CHAT, COMPLETIONS) if api_at(path).name in profile.features]
    return rng.choice(served or [CHAT])


def plain_api(rng: Random, profile: Profile) -> str:
    """As `text_api`, but for a pooling model one of its own."""
    served = [api.path for api in POOLING_APIS if api.name in profile.features]
    if served and profile.features.isdisjoint(TEXT_APIS):
        return rng.choice(served)
    return text_api(rng, profile)


def chat_or_completions(profile: Profile) -> str:
    return CHAT if "chat" in profile.features else COMPLETIONS


def asking(path: str, text: str) -> Json:
    return api_at(path).prompt(text)


def in_parts(text: str) -> list[Json]:
    """The input of a Response, as a message with a list of parts."""
    return [{"role": "user", "content": [{"type": "input_text", "text": text}]}]


def delivery(rng: Random, streamed: float = 0.7) -> Json:
    return prompts.streamed() if rng.random() < streamed else {}


def chunking(rng: Random, profile: Profile) -> Json:
    """Parsers meet several tokens at once, as they do under speculation or on a busy server."""
    is_chunked = "stream_interval" in profile.features and rng.random() < 0.3
    return {"stream_interval": rng.randint(2, 9)} if is_chunked else {}


def logprobs(rng: Random, profile: Profile, path: str, share: float) -> Json:
    if "logprobs" not in profile.features or rng.random() >= share:
        return {}
    return api_at(path).logprobs(prompts.top_logprobs(rng, profile))


def randomness(rng: Random, profile: Profile, several: float) -> Json:
    """Several choices need a temperature above 0."""
    if "n" in profile.features and rng.random() < several:
        return {"n": rng.randint(2, 4), "temperature": rng.choice((0.7, 1))}
    return {"temperature": rng.choice((0, 0.7, 1))}


def no_penalties(profile: Profile) -> Json:
    """Overrides the model's defaults, so that the reader can check each token's rank."""
    return {name: value for name, value in NO_PENALTIES.items() if name in profile.features}


def token_ids(rng: Random, profile: Profile, count: int) -> list[int]:
    """Low ids are favoured: tokenizers keep special tokens and single bytes there."""
    ends = [min(end, profile.token_ids) for end in (300, 1300, profile.token_ids)]
    return [rng.randrange(rng.choice(ends)) for _ in range(count)]


def request_id(rng: Random) -> dict[str, str]:
    return {"X-Request-Id": f"chaos-{rng.getrandbits(64):016x}"}
