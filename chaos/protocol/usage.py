"""Checks on token counts."""

from chaos.protocol.violations import Flags


def check_sum(flags: Flags, prompt: int, completion: int, total: int) -> None:
    if prompt < 0 or completion < 0:
        flags.add("usage", "negative", f"Usage has {prompt} prompt and {completion} new tokens.")
    elif prompt + completion != total:
        flags.add("usage", "wrong-total", f"Usage says {prompt} + {completion} = {total}.")


def check_generated(flags: Flags, generated: int, limit: int | None, has_output: bool) -> None:
    if limit is not None and generated > limit:
        sentence = f"{generated} tokens were generated where the request allows {limit}."
        flags.add("usage", "over-max-tokens", sentence)
    elif has_output and generated == 0:
        flags.add("usage", "zero-despite-output", "Usage counts no tokens, yet there is output.")
