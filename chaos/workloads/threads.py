from random import Random
from typing import Annotated, Literal

from msgspec import Meta, Struct

from chaos.workloads import prompts
from chaos.workloads.accompanied import Accompanied

MAX_THREADS = 256


class GenerateCall(Struct, frozen=True):
    """One call of `generate`."""

    id: str
    prompt: str
    max_tokens: int
    temperature: float
    # Seconds awaited before the call, and after its last token.
    delay: float
    linger: float
    # How the caller leaves early, after that many outputs: by cancelling its task, or by closing
    # the generator.
    leave: Literal["cancel", "close"] | None = None
    leave_after: int = 0
    word_to_repeat: str = ""


class Threads(Accompanied):
    name = "threads"
    summary = "The engine as a library: `generate` from several threads, each with its own loop."
    asks_for_prose = True
    companion = "chaos.embedded.companion:EngineCompanion"
    is_built_for_replay = False

    class Options(Accompanied.Options, frozen=True):
        loops: Literal["per-thread", "shared"] = "per-thread"
        threads: Annotated[int, Meta(ge=1, le=MAX_THREADS)] = 4
        cancelled: Annotated[float, Meta(ge=0, lt=1)] = 0.2

    def round(self, rng: Random, most_calls: int) -> list[GenerateCall]:
        """The calls that one thread makes at once, under one `asyncio.run`."""
        stagger = rng.uniform(0, 0.3)
        return [self._call(rng, stagger) for _ in range(rng.randint(1, most_calls))]

    def _call(self, rng: Random, stagger: float) -> GenerateCall:
        leaves = rng.random() < self.options.cancelled
        name, task = f"{rng.getrandbits(128):032x}", prompts.task(rng, self.profile)
        return GenerateCall(
            id=name,
            prompt=task.text_to_continue,
            word_to_repeat=task.word_to_repeat,
            max_tokens=prompts.answer_length(rng, self.profile, may_think=False),
            temperature=rng.choice((0, 0.7, 1)),
            delay=stagger + rng.choice((0, 0, 0.02)),
            linger=rng.choice((0, 0.001, 0.01, 0.05)),
            leave=rng.choice(("cancel", "close")) if leaves else None,
            leave_after=rng.choice((0, 1, 2, 5)),
        )
