"""Operations that rearrange elements. Each only maps an index, and moves nothing."""

from .mlir import Operation
from .writer import Handler, Index, Value, Writer, constant, llvm_type


def _range(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    def element(index: Index) -> str:
        return w.let(f"add nsw i32 {w.let(f'trunc i64 {index[0]} to i32')}, {op.number('start')}")

    return [Value(op.type, element, cost=1)]


def _broadcast(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    (value,) = operands

    def source(index: Index) -> Index:
        sizes = zip(index, value.type.shape, strict=False)
        return tuple(part if size > 1 else "0" for part, size in sizes)

    return [w.view(value, op.type.shape, source)]


def _unsplat(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    (value,) = operands
    with w.each(value.type.shape) as only:
        element = constant(op.type, w.at(value, only))
    return [element]


def _expand(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    axis = op.number("axis")
    return [w.view(operands[0], op.type.shape, lambda index: index[:axis] + index[axis + 1 :])]


def _reshape(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    old, new = operands[0].type.shape, op.type.shape
    return [w.view(operands[0], new, lambda index: w.unflatten(w.flatten(index, new), old))]


def transposed(w: Writer, value: Value, order: list[int]) -> Value:
    shape = tuple(value.type.shape[axis] for axis in order)
    places = [order.index(axis) for axis in range(len(order))]
    return w.view(value, shape, lambda index: tuple(index[place] for place in places))


def _join(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    def element(index: Index) -> str:
        a, b = (w.at(operand, index[:-1]) for operand in operands)
        return w.select(w.let(f"icmp eq i64 {index[-1]}, 0"), llvm_type(op.type), a, b)

    return [Value(op.type, element, cost=2 + sum(operand.cost for operand in operands))]


def _split(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    def half(side: str) -> Value:
        return w.view(operands[0], op.type.shape, lambda index: (*index, side))

    return [half("0"), half("1")]


def _concatenate(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    size = operands[0].type.count

    def element(index: Index) -> str:
        within = w.let(f"urem i64 {index[0]}, {size}")
        a, b = (w.at(operand, (within,)) for operand in operands)
        return w.select(w.let(f"icmp ult i64 {index[0]}, {size}"), llvm_type(op.type), a, b)

    return [Value(op.type, element, cost=3 + sum(operand.cost for operand in operands))]


def _gather(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    source, places, axis = w.evaluate(operands[0]), operands[1], op.number("axis")

    def element(index: Index) -> str:
        # A GPU gives any element for a place that is out of range.
        place = w.let(f"urem i64 {as_i64(w, places, index)}, {source.type.shape[axis]}")
        return w.at(source, (*index[:axis], place, *index[axis + 1 :]))

    return [Value(op.type, element, cost=3 + places.cost)]


def as_i64(w: Writer, value: Value, index: Index) -> str:
    element, bits = w.at(value, index), value.type.bits
    if bits == 64:
        return element
    return w.let(f"{'zext' if bits == 1 else 'sext'} i{bits} {element} to i64")


HANDLERS: dict[str, Handler] = {
    "tt.make_range": _range,
    "tt.splat": _broadcast,
    "tt.broadcast": _broadcast,
    "tt.unsplat": _unsplat,
    "tt.expand_dims": _expand,
    "tt.reshape": _reshape,
    "tt.trans": lambda w, op, operands: [transposed(w, operands[0], op.numbers("order"))],
    "tt.join": _join,
    "tt.split": _split,
    "tt.cat": _concatenate,
    "tt.gather": _gather,
}
