"""How long a step takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

STEP_VARIABLE = "CHAOS_STANDIN_STEP_MS"
TOKEN_VARIABLE = "CHAOS_STANDIN_TOKEN_MS"
LONGEST_MS = 60_000


@dataclass
class Pacing:
    """A device that runs one step at a time: a fixed cost, plus a cost per scheduled token."""

    step_seconds: float
    token_seconds: float
    busy_until: float = 0.0

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> Pacing:
        return cls(_seconds(env, STEP_VARIABLE, 10), _seconds(env, TOKEN_VARIABLE, 0.02))

    def enqueue(self, tokens: int, now: float) -> float:
        """When a step of `tokens`, submitted at `now`, is done."""
        cost = self.step_seconds + tokens * self.token_seconds
        self.busy_until = max(now, self.busy_until) + cost
        return self.busy_until


def _seconds(env: Mapping[str, str], name: str, default_ms: float) -> float:
    try:
        milliseconds = float(env.get(name) or default_ms)
    except ValueError:
        milliseconds = -1
    if not 0 <= milliseconds <= LONGEST_MS:
        raise ValueError(f"{name} must be from 0 to {LONGEST_MS} milliseconds, not {env[name]!r}.")
    return milliseconds / 1000
