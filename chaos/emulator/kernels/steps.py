"""The model step that is running, so that an illegal access can name its requests."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .addresses import storage_address


@dataclass(frozen=True)
class ModelStep:
    requests: Collection[str] = ()
    rows: Mapping[str, int] = field(default_factory=dict)
    state: Mapping[int, Any] = field(default_factory=dict)  # by the address of the storage


current = ModelStep()


@contextmanager
def step(
    requests: Collection[str], rows: Mapping[str, int], state: Iterable[Any] = ()
) -> Iterator[None]:
    """Marks one model step.

    `requests` are the ids that are scheduled in it. `rows` gives the row of every request in the
    runner's state; it is not copied, because the runner adds new requests during the step.
    `state` are whole tensors whose first axis is those rows. No kernel of the runner may write
    to them in the row of a request that is not in the step.
    """
    global current
    by_address = {storage_address(tensor.untyped_storage()): tensor for tensor in state}
    outer, current = current, ModelStep(dict.fromkeys(requests), rows, by_address)
    try:
        yield
    finally:
        current = outer
