"""vLLM's `prompt_logprobs`: for each token of the prompt, logprobs by token id."""

from msgspec import Raw
from msgspec.json import Decoder

from chaos.protocol.violations import Flags
from chaos.protocol.wire import Alternative

_ROWS = Decoder(list[dict[int, Alternative] | None] | None)


def read_prompt_scores(
    flags: Flags, raw: Raw, ids: list[int] | None, length: int | None
) -> list[float]:
    """Checks them against what is known of the prompt.

    Returns the logprob of each token but the first, if the `ids` are known and all is well.
    """
    try:
        rows = _ROWS.decode(raw)
    except (ValueError, RecursionError) as problem:
        flags.add("logprobs", "prompt-wrong-shape", f"prompt_logprobs is malformed: {problem}.")
        return []
    if rows is None:
        return []
    length = len(ids) if ids else length
    if length is not None and len(rows) != length:
        sentence = f"There are {len(rows)} prompt_logprobs for {length} prompt tokens."
        flags.add("logprobs", "prompt-length-differs", sentence)
        return []
    scores = []
    for at, row in enumerate(rows[1:], 1):
        if not row or (ids and ids[at] not in row):
            sentence = f"prompt_logprobs lacks the prompt's own token at position {at}."
            flags.add("logprobs", "prompt-token-missing", sentence)
            return []
        if any(one.logprob is None for one in row.values()):
            flags.add(
                "logprobs", "not-finite", f"A logprob at prompt position {at} is null or NaN."
            )
            return []
        if ids:
            scores.append(row[ids[at]].logprob or 0.0)
    return scores
