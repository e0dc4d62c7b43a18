"""Triton's math functions, NVIDIA's libdevice and the few lines of PTX that have an equivalent."""

import re
from functools import partial

from .arithmetic import SCALARS, Scalar, elementwise, intrinsic, widened
from .mlir import Operation, Type
from .writer import Handler, Value, Writer, llvm_type, zero

_LIBM = [
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "cbrt", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
    *("fmod", "round", "rint", "nearbyint", "trunc", "copysign"),
]


def _libm(name: str, w: Writer, type_: Type, *xs: str) -> str:
    t = llvm_type(type_)
    return w.call(t, name if type_.bits == 64 else f"{name}f", *(f"{t} {x}" for x in xs))


def _reciprocal(w: Writer, type_: Type, x: str) -> str:
    return w.let(f"fdiv {llvm_type(type_)} 1.0, {x}")


def _reciprocal_root(w: Writer, type_: Type, x: str) -> str:
    return _reciprocal(w, type_, SCALARS["math.sqrt"](w, type_, x))


def _is_in_class(classes: int, w: Writer, type_: Type, x: str) -> str:
    function = f"llvm.is.fpclass.{type_.element}"
    found = w.call("i1", function, f"{llvm_type(type_)} {x}", f"i32 {classes}")
    return w.let(f"zext i1 {found} to i32")


def _nearest_integer(w: Writer, type_: Type, x: str) -> str:
    return w.call("i32", "llvm.fptosi.sat.i32.f32", f"float {_libm('rint', w, type_, x)}")


_FUNCTIONS: dict[str, Scalar] = {
    **{name: widened(partial(_libm, name)) for name in _LIBM},
    **{name: SCALARS[f"math.{name}"] for name in ("sqrt", "floor", "ceil", "fma")},
    **{name: SCALARS[f"arith.{name}f"] for name in ("add", "sub", "mul", "div")},
    "divide": SCALARS["arith.divf"],
    "fabs": SCALARS["math.absf"],
    "rcp": widened(_reciprocal),
    "rsqrt": widened(_reciprocal_root),
    "isnan": partial(_is_in_class, 0x3),
    "isinf": partial(_is_in_class, 0x204),
    "popc": intrinsic("ctpop"),
    "clz": intrinsic("ctlz", "i1 false"),
    "float2int": _nearest_integer,
}
# libdevice marks the type before or after a name: __nv_fast_expf, __nv_fadd_rn, __nv_isnand.
_SYMBOL = re.compile(rf"__nv_(?:fast_)?[fd]?({'|'.join(_FUNCTIONS)})[fd]?(?:_rn)?")
_PTX = {
    "ex2.approx.f32": "exp2",
    "ex2.approx.ftz.f32": "exp2",
    "tanh.approx.f32": "tanh",
    "rcp.approx.ftz.f32": "rcp",
    "cvt.rni.s32.f32": "float2int",
}


def _apply(name: str, w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    # A call keeps LLVM from vectorizing its loop, so it gets one of its own.
    (value,) = elementwise(_FUNCTIONS[name])(w, op, operands)
    return [w.evaluate(value)]


def _libdevice(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    symbol = _SYMBOL.fullmatch(op.text("symbol"))
    if symbol is None:
        raise op.unsupported(f"the libdevice function {op.text('symbol')}")
    return _apply(symbol[1], w, op, operands)


def _assembly(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    text = op.text("asm_string")
    if text.startswith("griddepcontrol."):  # orders launches, which never overlap here
        return [zero(op.type)]
    name = _PTX.get(text.removesuffix(" $0, $1;"))
    if name is None or operands[0].type.element != "f32":
        raise op.unsupported(f"the inline assembly `{text}`")
    return _apply(name, w, op, operands)


HANDLERS: dict[str, Handler] = {
    **{f"math.{name}": partial(_apply, name) for name in [*_LIBM, "rsqrt"]},
    "tt.extern_elementwise": _libdevice,
    "tt.elementwise_inline_asm": _assembly,
}
