"""Converts between float32 and the narrow floats, which are carried as their bits."""

import struct

import torch

from ..errors import EmulatorLimitError
from .mlir import Type
from .writer import Writer

_DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8E4M3FN": torch.float8_e4m3fn,
    "f8E5M2": torch.float8_e5m2,
}
# The bits of the fraction, the bias of the exponent and the largest finite number.
_FLOAT8 = {"f8E4M3FN": (3, 7, 448.0), "f8E5M2": (2, 15, 57344.0)}


def wide_type(type_: Type) -> str:
    """The type in which arithmetic on `type_` is done."""
    return "double" if type_.bits == 64 else "float"


def literal(type_: Type, text: str) -> str:
    """An LLVM constant for one of MLIR's, which is a decimal number or the bits in hexadecimal."""
    if text.startswith("0x"):
        bits = int(text, 16)
    else:
        number = torch.tensor([float(text)], dtype=torch.float64, device="cpu")
        data = number.to(_DTYPES[_known(type_)]).view(torch.uint8).tolist()
        bits = int.from_bytes(data, "little")
    if type_.bits < 32:
        return str(bits)
    return f"bitcast (i{type_.bits} {bits} to {wide_type(type_)})"


def widen(w: Writer, type_: Type, x: str) -> str:
    if type_.bits >= 32:
        return x
    if _known(type_) == "bf16":
        return _as_float(w, w.let(f"shl i32 {w.let(f'zext i16 {x} to i32')}, 16"))
    if type_.element == "f16":
        return w.let(f"fpext half {w.let(f'bitcast i16 {x} to half')} to float")
    if type_.element == "f8E5M2":
        return widen(w, Type("f16"), w.let(f"shl i16 {w.let(f'zext i8 {x} to i16')}, 8"))
    # With its sign extended and the next bit cleared, E4M3 is the top of a float16 / 256.
    half = w.let(f"shl i16 {w.let(f'sext i8 {x} to i16')}, 7")
    half = w.let(f"and i16 {half}, {0xBF80}")
    number = w.let(f"fmul float {widen(w, Type('f16'), half)}, 256.0")
    is_nan = w.let(f"icmp eq i8 {w.let(f'and i8 {x}, 127')}, 127")
    return w.select(is_nan, "float", _float(float("nan")), number)


def narrow(w: Writer, type_: Type, x: str) -> str:
    """Rounds to the nearest, ties to even. Float8 saturates, as it does on a GPU."""
    if type_.bits >= 32:
        return x
    if _known(type_) == "f16":
        return w.let(f"bitcast half {w.let(f'fptrunc float {x} to half')} to i16")
    is_nan = w.let(f"fcmp uno float {x}, 0.0")
    bits = _round_off(w, x, 16) if type_.element == "bf16" else _float8(w, type_, x)
    bits = w.select(is_nan, "i32", str((1 << type_.bits - 1) - 1), bits)
    return w.let(f"trunc i32 {bits} to i{type_.bits}")


def convert(w: Writer, source: Type, target: Type, x: str) -> str:
    x = widen(w, source, x)
    if wide_type(source) != wide_type(target):
        cast = "fpext" if target.bits == 64 else "fptrunc"
        x = w.let(f"{cast} {wide_type(source)} {x} to {wide_type(target)}")
    return narrow(w, target, x)


def _float8(w: Writer, type_: Type, x: str) -> str:
    fraction, bias, largest = _FLOAT8[type_.element]
    size = w.call("float", "llvm.fabs.f32", f"float {x}")
    size = w.call("float", "llvm.minnum.f32", f"float {size}", f"float {largest}")
    normal = w.let(f"sub i32 {_round_off(w, size, 23 - fraction)}, {127 - bias << fraction}")
    scaled = w.let(f"fmul float {size}, {2.0 ** (bias - 1 + fraction)}")
    subnormal = w.let(f"fptosi float {w.call('float', 'llvm.rint.f32', f'float {scaled}')} to i32")
    is_small = w.let(f"fcmp olt float {size}, {_float(2.0 ** (1 - bias))}")
    sign = w.let(f"lshr i32 {w.let(f'bitcast float {x} to i32')}, 31")
    sign = w.let(f"shl i32 {sign}, 7")
    return w.let(f"or i32 {sign}, {w.select(is_small, 'i32', subnormal, normal)}")


def _round_off(w: Writer, x: str, count: int) -> str:
    """The bits of a float32 without the last `count`."""
    bits = w.let(f"bitcast float {x} to i32")
    odd = w.let(f"and i32 {w.let(f'lshr i32 {bits}, {count}')}, 1")
    half = w.let(f"add i32 {odd}, {(1 << count - 1) - 1}")
    return w.let(f"lshr i32 {w.let(f'add i32 {bits}, {half}')}, {count}")


def _as_float(w: Writer, bits: str) -> str:
    return w.let(f"bitcast i32 {bits} to float")


def _float(number: float) -> str:
    return "0x" + struct.pack(">d", number).hex()


def _known(type_: Type) -> str:
    if type_.element not in _DTYPES:
        raise EmulatorLimitError(f"the Triton type {type_.element}")
    return type_.element
