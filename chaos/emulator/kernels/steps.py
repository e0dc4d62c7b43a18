"""The model step that is running, so that an illegal access can name its requests."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Step:
    requests: Collection[str] = ()
    rows: Mapping[str, int] = field(default_factory=dict)


current = Step()


@contextmanager
def step(requests: Collection[str], rows: Mapping[str, int]) -> Iterator[None]:
    """Marks one model step.

    `requests` are the ids that are scheduled in it. `rows` gives the row of every request in the
    runner's state. It is not copied, because the runner adds new requests during the step.
    """
    global current
    outer, current = current, Step(requests, rows)
    try:
        yield
    finally:
        current = outer
