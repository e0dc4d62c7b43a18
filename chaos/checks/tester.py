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
        return map(self._doubt_of, self._crashes)

    def doubts_of_the_end(self) -> Iterator[str]:
        """Those about the parts without which a run does not go on."""
        return (self._doubt_of(part) for part in ("controller", "journal") if part in self._crashes)

    def _doubt_of(self, part: str) -> str:
        return f"The {part} crashed: {self._crashes[part]}"
