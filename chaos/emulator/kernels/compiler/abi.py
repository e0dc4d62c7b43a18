"""How a compiled kernel is called: with one array of 64-bit words.

The array has a `Header`, a word for each argument that is a number (a float as a double), a
`Region` for each that is a tensor, and then any other regions. The kernel returns 0, or the number
of the check that failed, counted from 1.
"""

from typing import NamedTuple


class Header(NamedTuple):
    grid_x: int
    grid_y: int
    grid_z: int
    regions: int  # how many there are
    # The kernel fills in the rest when a check fails.
    address: int = 0
    region: int = 0
    row: int = 0
    program_x: int = 0
    program_y: int = 0
    program_z: int = 0


class Region(NamedTuple):
    origin: int = 0  # the tensor's first element
    start: int = 0  # its storage
    end: int = 0
    row_bytes: int = 0  # 0 if its rows are not checked
    closed_rows: int = 0  # if not 0, a byte for each row of the storage: 1 forbids a write


def header_word(name: str) -> int:
    return Header._fields.index(name)


def region_word(name: str) -> int:
    return Region._fields.index(name)
