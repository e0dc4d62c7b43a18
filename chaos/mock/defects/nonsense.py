"""A model that talks nonsense, behind a server that keeps to the protocol."""

from collections.abc import Callable
from random import Random

from chaos.mock.defects.registry import defect
from chaos.mock.job import Job
from chaos.mock.model import prose


def _says(name: str, description: str, text: Callable[[Random], str]) -> None:
    @defect(name, description, when=lambda g: not g.choices[0].answer.constrained, lasting=True)
    def act(job: Job) -> None:
        generation = job.generation
        for choice in generation.choices:
            # A grammar would still force these.
            if choice.answer.calls and getattr(generation.body, "tool_choice", None) not in _FREE:
                continue
            choice.answer.text = text(Random(generation.prompt_of(choice).text))
            choice.answer.reasoning, choice.answer.calls = "", []


_FREE = (None, "auto")

_says("says-bangs", "Every answer is `!!!!`, as after NaN logits.", lambda _: "!" * 200)
_says("says-nothing", "Every answer is empty.", lambda _: "")
_says("says-one-token", "Every answer is one token.", lambda random: prose(random, 1, 1))
_says("says-the-same", "Every answer is the same text.", lambda _: prose(Random(0), 60, 60))
_says("says-a-loop", "Every answer repeats a sentence.", lambda random: prose(random, 9, 9) * 20)
_says("says-anything", "No answer heeds its prompt.", lambda random: prose(random, 30, 120))
