"""Constants, arithmetic, comparisons and casts.

Where LLVM leaves a result undefined or the CPU would trap, this gives a number as a GPU does:
a kernel may divide by zero in a lane that it masks later.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from . import floats
from .mlir import Operation, Type
from .writer import Handler, Value, Writer, constant, llvm_type, zero

# Writes the code for one element, given the operands' type and their elements.
Scalar = Callable[..., str]

_INTEGER_PREDICATES = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
_FLOAT_PREDICATES = [
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
]
_TOWARDS_ZERO = "0 : i32"


def elementwise(scalar: Scalar) -> Handler:
    def handle(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
        return [w.map(op.type, partial(scalar, w, operands[0].type), *operands)]

    return handle


def instruction(name: str) -> Scalar:
    return lambda w, type_, *xs: w.let(f"{name} {llvm_type(type_)} {', '.join(xs)}")


def intrinsic(name: str, *flags: str) -> Scalar:
    def scalar(w: Writer, type_: Type, *xs: str) -> str:
        t = llvm_type(type_)
        return w.call(t, f"llvm.{name}.{type_.element}", *(f"{t} {x}" for x in xs), *flags)

    return scalar


def widened(scalar: Scalar) -> Scalar:
    """The same operation for floats of any width."""

    def any_width(w: Writer, type_: Type, *xs: str) -> str:
        wide = Type(f"f{max(type_.bits, 32)}")
        return floats.narrow(w, type_, scalar(w, wide, *(floats.widen(w, type_, x) for x in xs)))

    return any_width


def _divide(name: str, w: Writer, type_: Type, a: str, b: str) -> str:
    t = llvm_type(type_)
    traps = w.let(f"icmp eq {t} {b}, 0")
    if name.startswith("s"):
        smallest = w.let(f"icmp eq {t} {a}, {-(1 << type_.bits - 1)}")
        overflows = w.let(f"and i1 {smallest}, {w.let(f'icmp eq {t} {b}, -1')}")
        traps = w.let(f"or i1 {traps}, {overflows}")
    return w.let(f"{name} {t} {a}, {w.select(traps, t, '1', b)}")


def _shift(name: str, w: Writer, type_: Type, a: str, b: str) -> str:
    t = llvm_type(type_)
    beyond = w.let(f"ashr {t} {a}, {type_.bits - 1}") if name == "ashr" else "0"
    fits = w.let(f"icmp ult {t} {b}, {type_.bits}")
    return w.select(fits, t, w.let(f"{name} {t} {a}, {b}"), beyond)


def _multiply_high(w: Writer, type_: Type, a: str, b: str) -> str:
    t, double = llvm_type(type_), f"i{2 * type_.bits}"
    a, b = (w.let(f"zext {t} {x} to {double}") for x in (a, b))
    high = w.let(f"lshr {double} {w.let(f'mul {double} {a}, {b}')}, {type_.bits}")
    return w.let(f"trunc {double} {high} to {t}")


SCALARS: dict[str, Scalar] = {
    "arith.addi": instruction("add"),
    "arith.subi": instruction("sub"),
    "arith.muli": instruction("mul"),
    "arith.andi": instruction("and"),
    "arith.ori": instruction("or"),
    "arith.xori": instruction("xor"),
    "arith.divsi": partial(_divide, "sdiv"),
    "arith.divui": partial(_divide, "udiv"),
    "arith.remsi": partial(_divide, "srem"),
    "arith.remui": partial(_divide, "urem"),
    "arith.shli": partial(_shift, "shl"),
    "arith.shrsi": partial(_shift, "ashr"),
    "arith.shrui": partial(_shift, "lshr"),
    "arith.maxsi": intrinsic("smax"),
    "arith.minsi": intrinsic("smin"),
    "arith.maxui": intrinsic("umax"),
    "arith.minui": intrinsic("umin"),
    "math.absi": intrinsic("abs", "i1 false"),
    "tt.mulhiui": _multiply_high,
    "arith.addf": widened(instruction("fadd")),
    "arith.subf": widened(instruction("fsub")),
    "arith.mulf": widened(instruction("fmul")),
    "arith.divf": widened(instruction("fdiv")),
    "arith.remf": widened(instruction("frem")),
    "arith.negf": widened(instruction("fneg")),
    "tt.precise_divf": widened(instruction("fdiv")),
    "arith.maxnumf": widened(intrinsic("maxnum")),
    "arith.minnumf": widened(intrinsic("minnum")),
    "arith.maximumf": widened(intrinsic("maximum")),
    "arith.minimumf": widened(intrinsic("minimum")),
    "math.absf": widened(intrinsic("fabs")),
    "math.floor": widened(intrinsic("floor")),
    "math.ceil": widened(intrinsic("ceil")),
    "math.sqrt": widened(intrinsic("sqrt")),
    "tt.precise_sqrt": widened(intrinsic("sqrt")),
    "math.fma": widened(intrinsic("fma")),
}


def _constant(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    text = op.attributes["value"].split(" : ")[0].removeprefix("dense<").removesuffix(">")
    if text[0] in '["':
        raise op.unsupported("a constant tensor of unequal elements")
    return [constant(op.type, floats.literal(op.type, text) if op.type.is_float else text)]


def _select(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    t = llvm_type(op.type)
    return [w.map(op.type, lambda condition, a, b: w.select(condition, t, a, b), *operands)]


def _compare_integers(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    predicate = _INTEGER_PREDICATES[op.number("predicate")]
    return elementwise(instruction(f"icmp {predicate}"))(w, op, operands)


def _compare_floats(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    predicate, type_ = _FLOAT_PREDICATES[op.number("predicate")], operands[0].type

    def compare(a: str, b: str) -> str:
        a, b = floats.widen(w, type_, a), floats.widen(w, type_, b)
        return w.let(f"fcmp {predicate} {floats.wide_type(type_)} {a}, {b}")

    return [w.map(op.type, compare, *operands)]


def _clamp(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    ending = "imumf" if op.number("propagateNan") else "numf"
    larger, smaller = (partial(SCALARS[f"arith.{m}{ending}"], w, op.type) for m in ("max", "min"))
    return [w.map(op.type, lambda x, low, high: smaller(larger(x, low), high), *operands)]


def _cast(name: str, w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    (value,) = operands
    if op.type.is_pointer:
        return [replace(value, type=op.type)]
    source, target = llvm_type(value.type), llvm_type(op.type)
    return [w.map(op.type, lambda x: w.let(f"{name} {source} {x} to {target}"), value)]


def _to_float(name: str, w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    source, wide = llvm_type(operands[0].type), floats.wide_type(op.type)

    def cast(x: str) -> str:
        return floats.narrow(w, op.type, w.let(f"{name} {source} {x} to {wide}"))

    return [w.map(op.type, cast, *operands)]


def _to_integer(name: str, w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    source, target = operands[0].type, llvm_type(op.type)
    function = f"llvm.{name}.sat.{target}.f{max(source.bits, 32)}"

    def cast(x: str) -> str:
        return w.call(target, function, f"{floats.wide_type(source)} {floats.widen(w, source, x)}")

    return [w.map(op.type, cast, *operands)]


def _float_to_float(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    if op.name == "tt.fp_to_fp" and op.attributes.get("rounding") == _TOWARDS_ZERO:
        raise op.unsupported("rounding a float towards zero")
    return [w.map(op.type, partial(floats.convert, w, operands[0].type, op.type), *operands)]


HANDLERS: dict[str, Handler] = {
    **{name: elementwise(scalar) for name, scalar in SCALARS.items()},
    "arith.constant": _constant,
    "ub.poison": lambda w, op, operands: [zero(op.type)],
    "arith.select": _select,
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "tt.clampf": _clamp,
    "arith.extsi": partial(_cast, "sext"),
    "arith.extui": partial(_cast, "zext"),
    "arith.trunci": partial(_cast, "trunc"),
    "arith.bitcast": partial(_cast, "bitcast"),
    "tt.bitcast": partial(_cast, "bitcast"),
    "arith.sitofp": partial(_to_float, "sitofp"),
    "arith.uitofp": partial(_to_float, "uitofp"),
    "arith.fptosi": partial(_to_integer, "fptosi"),
    "arith.fptoui": partial(_to_integer, "fptoui"),
    "arith.extf": _float_to_float,
    "arith.truncf": _float_to_float,
    "tt.fp_to_fp": _float_to_float,
}
