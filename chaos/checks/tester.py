from collections.abc import Iterator

from chaos.checks.base import Check
from chaos.events import Event, TesterError
from chaos.state.history import History


class TesterCrashes(Check):
    name = "tester"
    summary = "No workload, fault or other part of the tester crashed."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._crashes: dict[str, str] = {}

    def observe(self, event: Event) -> None:
        if isinstance(event, TesterError):
            self._crashes.setdefault(event.part, event.error)

    def doubts(self) -> Iterator[str]:
        for part, error in self._crashes.items():
            yield f"{_opening(part)}{error}"


def has_ended_the_run(doubt: str) -> bool:
    """A run goes on without any other part."""
    return doubt.startswith((_opening("controller"), _opening("journal")))


def _opening(part: str) -> str:
    return f"The {part} crashed: "
