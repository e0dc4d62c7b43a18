"""Harmony, the form in which gpt-oss writes: messages on channels, between special tokens."""

from __future__ import annotations

from random import Random

from .prose import sentence

_TURN = "<|start|>assistant"
# How the system message offers the tool, and how its result comes back.
_PYTHON_TOOL, _RESULT = "## python", "<|start|>python"


def is_its_turn(prompt: str) -> bool:
    return prompt.endswith(_TURN)


def thought(rng: Random) -> list[str]:
    return [*_opening("analysis"), sentence(rng, rng.randint(3, 12)), "<|end|>", _TURN]


def final_opening() -> list[str]:
    return _opening("final")


def python_call(prompt: str, rng: Random) -> list[str]:
    """Nothing, if the tool is not on offer or the model would rather answer."""
    eagerness = 0.2 if _RESULT in prompt else 0.85
    if _PYTHON_TOOL not in prompt or rng.random() >= eagerness:
        return []
    code = f"print({rng.randint(2, 99)} * {rng.randint(2, 99)})"
    return [*_opening("analysis to=python code"), code, "<|call|>"]


def _opening(channel: str) -> list[str]:
    return ["<|channel|>", channel, "<|message|>"]
