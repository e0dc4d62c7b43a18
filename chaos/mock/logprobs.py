"""Logprobs in each API's shape. They depend on the token alone, so they are encoded once."""

import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, count, islice

from msgspec import Raw

from chaos.mock.events import Json, encode
from chaos.mock.tokens import WORDS, id_of


@lru_cache(maxsize=4096)
def logprob(name: str) -> float:
    return -0.01 - zlib.crc32(name.encode()) / 2**33


def ranked(name: str, top: int) -> Iterator[tuple[str, float]]:
    """The chosen token first, then its rivals, with probabilities that add up to less than 1."""
    rivals = (word for word in chain(WORDS, map("rival{}".format, count())) if word != name)
    scores = (logprob(name) - 4.7 - rank * 0.75 for rank in count(1))
    return islice(chain([(name, logprob(name))], zip(rivals, scores, strict=False)), top)


@lru_cache(maxsize=4096)
def entry(name: str, top: int, with_bytes: bool = True) -> Raw:
    """One token's logprobs, for chat and Responses."""

    def one(token: str, score: float) -> Json:
        return {"token": token, "logprob": score} | (
            {"bytes": list(token.encode())} if with_bytes else {}
        )

    rivals = [one(*rival) for rival in ranked(name, top)]
    return Raw(encode(one(name, logprob(name)) | {"top_logprobs": rivals}))


@lru_cache(maxsize=4096)
def _top_by_name(name: str, top: int) -> Raw:
    return Raw(encode(dict(ranked(name, max(top, 1)))))


def for_completion(names: Sequence[str], top: int, offset: int, echoed: bool) -> Json:
    """Nothing comes before a prompt's first token, so an echo starts with null."""
    first = [None] if echoed else []
    scored = names[len(first) :]
    return {
        "text_offset": list(accumulate(map(len, names[:-1]), initial=offset)),
        "token_logprobs": first + [logprob(name) for name in scored],
        "tokens": names,
        "top_logprobs": first + [_top_by_name(name, top) for name in scored],
    }


@lru_cache(maxsize=4096)
def _top_by_id(name: str, top: int) -> Raw:
    by_id = {
        id_of(token): {"logprob": score, "rank": rank, "decoded_token": token}
        for rank, (token, score) in enumerate(ranked(name, max(top, 1)), start=1)
    }
    return Raw(encode(by_id))


def for_prompt(names: Sequence[str], top: int | None) -> list[Raw | None] | None:
    return None if top is None else [None, *(_top_by_id(name, top) for name in names[1:])]
