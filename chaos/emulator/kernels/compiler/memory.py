"""Pointers, loads, stores and atomics. No memory is reached but through `_checked`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from . import abi, rows
from .arithmetic import SCALARS
from .mlir import Operation
from .shapes import as_i64
from .writer import POINTER, Handler, Index, Value, Writer, llvm_type, zero

# By Triton's numbering. Programs run one after another, so a plain update is atomic.
_ATOMICS = {
    1: SCALARS["arith.andi"],
    2: SCALARS["arith.ori"],
    3: SCALARS["arith.xori"],
    4: SCALARS["arith.addi"],
    5: SCALARS["arith.addf"],
    6: SCALARS["arith.maxsi"],
    7: SCALARS["arith.minsi"],
    8: SCALARS["arith.maxui"],
    9: SCALARS["arith.minui"],
    10: lambda w, type_, old, new: new,
}


def word(w: Writer, array: str, position: int, type_: str = "i64") -> str:
    """Reads a word that does not change during the launch."""
    address = w.let(f"getelementptr i64, ptr {array}, i64 {position}")
    return w.let(f"load {type_}, ptr {address}, !invariant.load !{{}}")


def pointer(w: Writer, address: str, region: str, row: str = "0") -> str:
    result = w.let(f"insertvalue {POINTER} poison, i64 {address}, 0")
    result = w.let(f"insertvalue {POINTER} {result}, ptr {region}, 1")
    return w.let(f"insertvalue {POINTER} {result}, i64 {row}, 2")


def _parts(w: Writer, pointer_: str) -> list[str]:
    return [w.let(f"extractvalue {POINTER} {pointer_}, {part}") for part in range(3)]


def _field(w: Writer, region: str, name: str) -> str:
    return word(w, region, abi.region_word(name))


def _size(pointers: Value) -> int:
    return max(pointers.type.bits // 8, 1)


def _advance(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    base, offset = operands

    def element(index: Index) -> str:
        address, region, row = _parts(w, w.at(base, index))
        if rows.products(offset):
            origin, row_bytes = _field(w, region, "origin"), _field(w, region, "row_bytes")
            divisor = w.call("i64", "llvm.umax.i64", f"i64 {row_bytes}", "i64 1")
            column = w.let(f"srem i64 {w.let(f'sub i64 {address}, {origin}')}, {divisor}")
            own = w.let(f"sub i64 {address}, {column}")
            row = rows.aim(w, offset, index, _size(base), row_bytes, row, own)
        moved = w.let(f"mul i64 {as_i64(w, offset, index)}, {_size(base)}")
        return pointer(w, w.let(f"add i64 {address}, {moved}"), region, row)

    return [Value(op.type, element, cost=1 + base.cost + offset.cost)]


def _to_pointer(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    def find(address: str) -> str:
        count = word(w, "%words", abi.header_word("regions"))
        region = w.let(f"call ptr @find_region(ptr %regions, i64 {count}, i64 {address})")
        return pointer(w, address, region)

    return [w.evaluate(w.map(op.type, find, *operands))]


def _to_address(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    return [w.map(op.type, lambda pointer_: _parts(w, pointer_)[0], *operands)]


def _fail_if(w: Writer, failed: str, what: str, op: Operation, pointer_: str) -> None:
    w.sites.append((what, op.location))
    stop, go_on = w.name(), w.name()
    w.emit(f"br i1 {failed}, label {stop}, label {go_on}")
    w.begin(stop)
    w.emit(f"call void @record(ptr %words, {POINTER} {pointer_})")
    w.emit(f"ret i32 {len(w.sites)}")
    w.begin(go_on)


@contextmanager
def _checked(
    w: Writer, op: Operation, what: str, pointers: Value, mask: list[Value], index: Index
) -> Iterator[str]:
    """Runs its body, with the address, if the lane is active and may reach that address."""
    pointer_ = w.at(pointers, index)
    address, region, row = _parts(w, pointer_)
    # Read before the mask is tested, so that LLVM may lift them out of the loop.
    start, end, row_bytes, closed = (
        _field(w, region, name) for name in ("start", "end", "row_bytes", "closed_rows")
    )
    last = w.let(f"sub i64 {end}, {_size(pointers)}")
    with w.when(w.at(mask[0], index) if mask else "true"):
        below = w.let(f"icmp slt i64 {address}, {start}")
        above = w.let(f"icmp sgt i64 {address}, {last}")
        failed = w.let(f"or i1 {below}, {above}")
        if what != "load":
            arguments = ", ".join(f"i64 {x}" for x in (address, row, start, row_bytes, closed))
            failed = w.let(f"call i1 @write_fails(i1 {failed}, {arguments})")
        _fail_if(w, failed, what, op, pointer_)
        yield w.let(f"inttoptr i64 {address} to ptr")


def _load(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    pointers, mask, other = operands[0], operands[1:2], operands[2:] or [zero(op.type)]
    if op.type.is_pointer:
        raise op.unsupported("a load through a pointer to pointers")
    result = w.fill(w.buffer(op.type), other[0]) if mask else w.buffer(op.type)
    with w.each(op.type.shape) as index, _checked(w, op, "load", pointers, mask, index) as address:
        w.write(result, index, w.let(f"load {llvm_type(op.type)}, ptr {address}, align 1"))
    return [w.contents(result)]


def _store(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    pointers, values, *mask = operands
    type_ = values.type
    with w.each(type_.shape) as index, _checked(w, op, "store", pointers, mask, index) as address:
        w.emit(f"store {llvm_type(type_)} {w.at(values, index)}, ptr {address}, align 1")
    return []


def _atomic(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    swaps = op.name == "tt.atomic_cas"
    pointers, mask, t = operands[0], [] if swaps else operands[2:], llvm_type(op.type)
    result = w.copy(zero(op.type))
    with w.each(op.type.shape) as i, _checked(w, op, "atomic update", pointers, mask, i) as address:
        old, given = w.let(f"load {t}, ptr {address}, align 1"), w.at(operands[1], i)
        if swaps:
            bits = f"i{op.type.bits}"
            a, b = (w.let(f"bitcast {t} {x} to {bits}") for x in (old, given))
            new = w.select(w.let(f"icmp eq {bits} {a}, {b}"), t, w.at(operands[2], i), old)
        else:
            new = _ATOMICS[op.number("atomic_rmw_op")](w, op.type, old, given)
        w.emit(f"store {t} {new}, ptr {address}, align 1")
        w.write(result, i, old)
    return [w.contents(result)]


def _assert(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    (holds,) = operands
    nothing = w.at(zero(replace(holds.type, shape=(), is_pointer=True)))
    with w.each(holds.type.shape) as index:
        _fail_if(w, w.let(f"xor i1 {w.at(holds, index)}, true"), "assert", op, nothing)
    return []


HANDLERS: dict[str, Handler] = {
    "tt.addptr": _advance,
    "tt.int_to_ptr": _to_pointer,
    "tt.ptr_to_int": _to_address,
    "tt.load": _load,
    "tt.store": _store,
    "tt.atomic_rmw": _atomic,
    "tt.atomic_cas": _atomic,
    "tt.assert": _assert,
}
