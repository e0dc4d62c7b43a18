"""Remembers each tensor whose address Python took. Kernels reach some through tables of these."""

import sys
import weakref
from dataclasses import dataclass
from typing import Any

import torch

tensor_address = torch.Tensor.data_ptr
storage_address = torch.UntypedStorage.data_ptr


@dataclass(frozen=True)
class Taken:
    place: str  # the line that took the address
    shape: tuple[int, ...]
    element_bytes: int
    row_bytes: int


# Weak, so that the address of a tensor that was freed leads nowhere.
_taken: weakref.WeakKeyDictionary[Any, Taken] = weakref.WeakKeyDictionary()


def install() -> None:
    def of_tensor(tensor: Any) -> Any:
        address = tensor_address(tensor)
        if address and (storage := tensor.untyped_storage()) not in _taken:
            whole = tensor.numel() * tensor.element_size() == storage.nbytes()
            rows = row_bytes(tensor) if whole else 0
            _taken[storage] = Taken(_caller(), tuple(tensor.shape), tensor.element_size(), rows)
        return address

    def of_storage(storage: Any) -> Any:
        address = storage_address(storage)
        if address and storage not in _taken:
            _taken[storage] = Taken(_caller(), (storage.nbytes(),), 1, 0)
        return address

    torch.Tensor.data_ptr = of_tensor
    torch.UntypedStorage.data_ptr = of_storage


def live() -> list[tuple[Any, Taken]]:
    """Each storage, the largest first, because a small one may lie within it."""
    storages = (reference() for reference in _taken.keyrefs())  # Other threads add to it.
    found = [(storage, _taken[storage]) for storage in storages if storage is not None]
    return sorted(found, key=lambda pair: -pair[0].nbytes())


def row_bytes(tensor: Any) -> int:
    """The distance between rows, or 0 unless each row lies before the next."""
    if tensor.dim() < 2:
        return 0
    stride, *inner = tensor.stride()
    last = sum((size - 1) * step for size, step in zip(tensor.shape[1:], inner, strict=True))
    return int(stride * tensor.element_size()) if last < stride else 0


def _caller() -> str:
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename.rpartition('-packages/')[2]}:{frame.f_lineno}"
