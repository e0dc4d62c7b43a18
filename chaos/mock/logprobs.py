"""Logprobs in each API's shape. Most depend on the token alone, so they are encoded once."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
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


def digests(ids: Iterable[int], before: int = 0) -> list[int]:
    """`before`, and then one for each id, which depends on all the ids up to it."""
    return list(
        accumulate(ids, lambda so_far, one: zlib.crc32(b"%d " % one, so_far), initial=before)
    )


def in_context(name: str, digest: int, top: int) -> list[tuple[str, float]]:
    """As `ranked`, but as a real model's would, these change with every earlier token."""
    own = -0.01 - digest / 2**30
    if top == 1:  # Long prompts are scored this way.
        return [(name, own)]
    return [(token, own + score - logprob(name)) for token, score in ranked(name, top)]


def for_prompt(names: Sequence[str], ids: list[int], top: int, weights: int) -> list[Json | None]:
    rows: list[Json | None] = [None]
    for name, own, digest in zip(names[1:], ids[1:], digests(ids, weights)[2:], strict=True):
        scores = enumerate(in_context(name, digest, max(top, 1)), start=1)
        row: Json = {}
        for rank, (token, score) in scores:
            entry = {"logprob": score, "rank": rank, "decoded_token": token}
            row.setdefault(str(own if rank == 1 else id_of(token)), entry)
        rows.append(row)
    return rows
