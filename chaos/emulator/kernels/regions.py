"""The memory that one launch may reach, and the words for an access that went outside it."""

from array import array
from dataclasses import dataclass
from typing import Any

from . import addresses, steps
from .compiler import abi


@dataclass
class TensorRegion:
    name: str
    shape: tuple[int, ...]
    element_bytes: int
    bounds: abi.Region
    owners: dict[int, str]  # the request in each row, if the tensor is the runner's state
    closed_rows: "array[int] | None" = None  # `bounds` points at it


def of_argument(name: str, tensor: Any, check_rows: bool) -> TensorRegion:
    storage = tensor.untyped_storage()
    start = addresses.storage_address(storage)
    row_bytes = addresses.row_bytes(tensor) if check_rows else 0
    bounds = abi.Region(
        addresses.tensor_address(tensor), start, start + storage.nbytes(), row_bytes
    )
    region = TensorRegion(f"`{name}`", tensor.shape, tensor.element_size(), bounds, {})
    return _close_rows(region) if check_rows else region


def of_address(storage: Any, taken: addresses.Taken, check_rows: bool) -> TensorRegion:
    start = addresses.storage_address(storage)
    bounds = abi.Region(start, start, start + storage.nbytes(), check_rows * taken.row_bytes)
    name = f"the tensor whose address was taken at {taken.place}"
    region = TensorRegion(name, taken.shape, taken.element_bytes, bounds, {})
    return _close_rows(region) if check_rows else region


def _close_rows(region: TensorRegion) -> TensorRegion:
    """Forbids writes to the rows of the requests that are not in the step."""
    step, bounds = steps.current, region.bounds
    state = step.state.get(bounds.start)
    if state is None or bounds.start == bounds.end:
        return region
    row_bytes = state.stride(0) * state.element_size()
    region.owners = {row: request for request, row in step.rows.items()}
    region.closed_rows = array("b", bytes(-(-(bounds.end - bounds.start) // row_bytes)))
    for row, request in region.owners.items():
        if row < len(region.closed_rows):
            region.closed_rows[row] = request not in step.requests
    table = region.closed_rows.buffer_info()[0]
    region.bounds = bounds._replace(row_bytes=row_bytes, closed_rows=table)
    return region


def describe(access: str, region: TensorRegion | None, address: int, aimed_at: int) -> str:
    """Says where the access went. `aimed_at` is the start of the row that it chose, or 0."""
    if region is None:
        return f"{access} at address {address:#x}, which is in no live tensor"
    bounds, size = region.bounds, region.element_bytes
    tensor = f"{region.name} of shape {list(region.shape)}"
    if not bounds.row_bytes or not bounds.start <= address <= bounds.end - size:
        first, last = ((edge - bounds.origin) // size for edge in (bounds.start, bounds.end - size))
        element = (address - bounds.origin) // size
        storage = f"has elements {first} to {last}" if first <= last else "is empty"
        return f"{access} outside {tensor}: element {element}, where its storage {storage}"
    if aimed_at and not 0 <= address - aimed_at < bounds.row_bytes:
        column = (address - aimed_at) // size
        return (
            f"{access} into another row of {tensor}: column {column} of "
            f"{_row(region, aimed_at)} lies in {_row(region, address)}"
        )
    return f"{access} into another row of {tensor}: {_row(region, address)} is not in the step"


def _row(region: TensorRegion, address: int) -> str:
    bounds = region.bounds
    number = (address - (bounds.start if region.owners else bounds.origin)) // bounds.row_bytes
    owner = region.owners.get(number)
    return f"row {number} (request {owner})" if owner else f"row {number}"
