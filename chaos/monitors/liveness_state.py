"""The latest signs of life. They change too often to be events."""

from dataclasses import dataclass, field


@dataclass
class LivenessState:
    # When a request of ours last got a token.
    token_at: float = 0.0
    # When /metrics last showed that the engine did work, for anyone.
    engine_worked_at: float = 0.0
    in_flight: int = 0
    # Some failed requests wait to learn whether the server still lives.
    in_doubt: bool = False
    # Someone waits for a token that is newer than this.
    wanted_after: float = 0.0
    # When each silence that is being timed began: an engine's by its rank, the server's by None.
    silences: dict[str | None, float] = field(default_factory=dict)

    @property
    def silent_since(self) -> float | None:
        return min(self.silences.values(), default=None)

    @property
    def alive_at(self) -> float:
        return max(self.token_at, self.engine_worked_at)

    @property
    def is_token_wanted(self) -> bool:
        return self.wanted_after >= self.token_at
