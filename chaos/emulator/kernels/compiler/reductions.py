"""Operations that combine many elements: reduce, scan, dot and histogram."""

from functools import partial

from . import floats
from .mlir import Operation, Type
from .shapes import as_i64, transposed
from .writer import Buffer, Handler, Value, Writer, constant, llvm_type, zero


def _axis_first(w: Writer, op: Operation, operands: list[Value]) -> list[Buffer]:
    axis = op.number("axis")
    order = [axis, *(other for other in range(len(operands[0].type.shape)) if other != axis)]
    return [w.copy(transposed(w, operand, order)) for operand in operands]


def _combine(w: Writer, op: Operation, buffers: list[Buffer], a: str, b: str, into: str) -> None:
    """Applies the operation's own function to the elements at two positions."""
    flat = [Buffer(buffer.type.shaped((buffer.type.count,)), buffer.name) for buffer in buffers]
    arguments = [
        constant(buffer.type.shaped(()), w.read(buffer, (position,)))
        for position in (a, b)
        for buffer in flat
    ]
    for buffer, result in zip(flat, w.run_region(op, arguments), strict=True):
        w.write(buffer, (into,), w.at(result))


def _reduce(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    """Folds the axis in half until one element is left, so a sum is as exact as a GPU's."""
    buffers = _axis_first(w, op, operands)
    type_ = buffers[0].type
    if folds := type_.shape[0].bit_length() - 1:
        with w.loop(folds) as fold:
            half = w.let(f"lshr i64 {type_.count // 2}, {fold}")
            with w.loop(half) as low:
                _combine(w, op, buffers, low, w.let(f"add nuw nsw i64 {low}, {half}"), into=low)
    results = zip(op.results.values(), buffers, strict=True)
    return [w.contents(Buffer(result, buffer.name)) for result, buffer in results]


def _scan(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    buffers = _axis_first(w, op, operands)
    type_, axis = buffers[0].type, op.number("axis")
    step = type_.count // type_.shape[0]
    if type_.shape[0] > 1:
        with w.loop(type_.count - step) as done:
            following = w.let(f"add i64 {done}, {step}")
            if op.text("reverse") == "true":
                last = type_.count - 1
                done, following = (w.let(f"sub i64 {last}, {p}") for p in (done, following))
            _combine(w, op, buffers, done, following, into=following)
    back = [*range(1, axis + 1), 0, *range(axis + 1, len(type_.shape))]
    return [transposed(w, w.contents(buffer), back) for buffer in buffers]


def _dot(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    wide = Type(f"{'f' if op.type.is_float else 'i'}{max(op.type.bits, 32)}")
    t = llvm_type(wide)

    def widen(type_: Type, x: str) -> str:
        if type_.is_float:
            return floats.convert(w, type_, wide, x)
        return x if type_.bits == wide.bits else w.let(f"sext i{type_.bits} {x} to {t}")

    a, b, sums = (
        w.copy(w.map(wide.shaped(x.type.shape), partial(widen, x.type), x)) for x in operands
    )
    with w.each(a.type.shape) as (*batch, row, inner):
        x = w.read(a, (*batch, row, inner))
        with w.loop(b.type.shape[-1]) as column:
            y, total = w.read(b, (*batch, inner, column)), w.read(sums, (*batch, row, column))
            if wide.is_float:
                terms = (f"{t} {term}" for term in (x, y, total))
                total = w.call(t, f"llvm.fmuladd.{wide.element}", *terms)
            else:
                total = w.let(f"add {t} {total}, {w.let(f'mul {t} {x}, {y}')}")
            w.write(sums, (*batch, row, column), total)
    if op.type.bits < wide.bits:
        return [w.map(op.type, partial(floats.narrow, w, op.type), w.contents(sums))]
    return [w.contents(sums)]


def _histogram(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    values, *mask = operands
    bins = w.copy(zero(op.type))
    with w.each(values.type.shape) as index:
        bin_ = as_i64(w, values, index)
        counts = w.let(f"icmp ult i64 {bin_}, {op.type.count}")
        if mask:
            counts = w.let(f"and i1 {counts}, {w.at(mask[0], index)}")
        with w.when(counts):
            w.write(bins, (bin_,), w.let(f"add i32 {w.read(bins, (bin_,))}, 1"))
    return [w.contents(bins)]


HANDLERS: dict[str, Handler] = {
    "tt.reduce": _reduce,
    "tt.scan": _scan,
    "tt.dot": _dot,
    "tt.histogram": _histogram,
}
