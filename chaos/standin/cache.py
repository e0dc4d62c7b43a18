"""A paged KV cache whose slots hold token ids."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Sequence


class PagedCache:
    def __init__(self, block_size: int) -> None:
        self.block_size = block_size
        # Allocated on first use, so that a huge configured cache costs nothing up front.
        self.blocks: defaultdict[int, array[int]] = defaultdict(self._empty_block)

    def _empty_block(self) -> array[int]:
        return array("i", [0]) * self.block_size

    def write(self, table: Sequence[int], start: int, tokens: Sequence[int]) -> None:
        for position, token in enumerate(tokens, start):
            block, slot = divmod(position, self.block_size)
            self.blocks[table[block]][slot] = token

    def read(self, table: Sequence[int], length: int) -> array[int]:
        context = array("i", b"".join(map(self.blocks.__getitem__, table)))
        del context[length:]
        return context

    def clear(self, block: int) -> None:
        self.blocks.pop(block, None)

    def copy(self, source: int, destination: int) -> None:
        self.blocks[destination] = self.blocks[source][:]
