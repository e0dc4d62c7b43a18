"""Elementwise operations in each type: against the interpreter, and against torch where the
interpreter is inexact (it truncates to bfloat16) or has nothing (libdevice, assembly)."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from .executors import assert_same_writes

N = 64
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.uint32, torch.int64]
NARROW = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
SPECIAL = [0.0, -0.0, float("inf"), -float("inf"), float("nan")]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@triton.jit
def store_rows(out, values):
    for row in tl.static_range(len(values)):
        tl.store(out + row * 64 + tl.arange(0, 64), values[row])


@triton.jit
def integers(x_ptr, y_ptr, out):
    x, y = tl.load(x_ptr + tl.arange(0, 64)), tl.load(y_ptr + tl.arange(0, 64))
    store_rows(out, (x + y, x - y, x * y, x // y, x % y, x & y, x | y, x ^ y, x + 100, tl.abs(x)))
    store_rows(out + 640, (x << (y & 7), x >> (y & 7), tl.maximum(x, y), tl.minimum(x, y)))
    store_rows(out + 896, (x < y, x <= y, x > y, x >= y, x == y, x != y, tl.where(x < y, x, 3)))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_arithmetic(dtype):
    # The interpreter divides int64 through floats, so these stay under 2**53.
    x, y = torch.randint(-(2**40), 2**40, (N,)), torch.randint(-100, 100, (N,)) | 1
    x[:4] = y[:4]
    assert_same_writes(
        integers, (1,), x.to(dtype), y.to(dtype), torch.zeros(21, N, dtype=torch.int64)
    )


@triton.jit
def floats(x_ptr, y_ptr, out):
    x, y = tl.load(x_ptr + tl.arange(0, 64)), tl.load(y_ptr + tl.arange(0, 64))
    store_rows(out, (x + y, x - y, x * y, x / y, -x, tl.abs(x), tl.where(x < y, x, 0.1)))
    store_rows(out + 448, (x < y, x <= y, x > y, x >= y, x == y, x != y))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_float_arithmetic(dtype):
    x, y = torch.randn(2, N, dtype=dtype)
    x[:25], y[:25] = torch.cartesian_prod(*[torch.tensor(SPECIAL)] * 2).T
    assert_same_writes(floats, (1,), x, y, torch.zeros(13, N, dtype=dtype))


def test_bfloat16_arithmetic():
    x, y = torch.randn(2, N, dtype=torch.bfloat16)
    x[:25], y[:25] = torch.cartesian_prod(*[torch.tensor(SPECIAL)] * 2).T
    out = torch.zeros(13, N, dtype=torch.bfloat16)
    floats[(1,)](x, y, out)
    expected = [x + y, x - y, x * y, x / y, -x, x.abs(), torch.where(x < y, x, 0.1)]
    expected += [x < y, x <= y, x > y, x >= y, x == y, x != y]
    torch.testing.assert_close(out, torch.stack(expected), rtol=0, atol=0, equal_nan=True)


@triton.jit
def functions(x_ptr, y_ptr, out):
    x, y = tl.load(x_ptr + tl.arange(0, 64)), tl.load(y_ptr + tl.arange(0, 64))
    store_rows(out, (tl.exp(x), tl.exp2(x), tl.log(x), tl.log2(x), tl.sin(x), tl.cos(x), tl.erf(x)))
    store_rows(
        out + 448, (tl.sqrt(x), tl.rsqrt(x), tl.floor(x), tl.ceil(x), tl.fma(x, y, x), x % y)
    )
    store_rows(out + 832, (tl.maximum(x, y), tl.minimum(x, y), tl.clamp(x, -0.5, 1), tl.sigmoid(x)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_math_functions(dtype):
    x, y = torch.randn(2, N, dtype=dtype)
    assert_same_writes(functions, (1,), x, y, torch.zeros(17, N, dtype=dtype))


@triton.jit
def random_numbers(out, seed):
    offsets = tl.arange(0, 64)
    store_rows(out, (tl.rand(seed, offsets), tl.randn(seed, offsets), tl.randint(seed, offsets)))


@pytest.mark.parametrize("seed", [7, -5, 2**40 + 3])
def test_random_numbers(seed):
    assert_same_writes(random_numbers, (1,), torch.zeros(3, N), seed)


@triton.jit
def convert(x_ptr, out, count):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(x_ptr + offsets, mask=offsets < count)
    tl.store(out + offsets, x.to(out.dtype.element_ty), mask=offsets < count)


def converted(x, dtype):
    out = torch.empty(len(x), dtype=dtype)
    convert[(triton.cdiv(len(x), 1024),)](x, out, len(x))
    return out


def every_value(dtype):
    bits = {1: torch.int8, 2: torch.int16}[dtype.itemsize]
    return torch.arange(256**dtype.itemsize).to(bits).view(dtype)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_narrow_float_widens_exactly(dtype):
    x = every_value(dtype)
    torch.testing.assert_close(
        converted(x, torch.float32), x.float(), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrowing_rounds_to_the_nearest_even(dtype):
    exact = every_value(dtype).float()
    exact = exact[exact.isfinite()].sort().values
    ties = exact[:-1] / 2 + exact[1:] / 2
    near = [ties.nextafter(exact[:-1]), ties, ties.nextafter(exact[1:])]
    x = torch.cat([exact, *near, torch.tensor([*SPECIAL, 1e30, -3.4e38])])
    largest = torch.finfo(dtype).max if dtype.itemsize == 1 else float("inf")
    expected = x.clamp(-largest, largest).to(dtype).float()
    torch.testing.assert_close(
        converted(x, dtype).float(), expected, rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS, torch.bfloat16, torch.float64], ids=str)
def test_casts(dtype):
    lowest = -100 if dtype.is_signed else 0
    for other in (torch.float32, torch.int64):
        x = torch.linspace(lowest, 100, N).to(other)
        assert torch.equal(converted(x, dtype), x.to(dtype))
        assert torch.equal(converted(x.to(dtype), other), x.to(dtype).to(other))


@triton.jit
def undefined_on_a_cpu(x_ptr, y_ptr, out):
    x, y = tl.load(x_ptr + tl.arange(0, 64)), tl.load(y_ptr + tl.arange(0, 64))
    store_rows(out, (x << 40 + y, x >> 40 + y, (x.to(tl.float32) * 2).to(tl.int32), x // y, x % y))


def test_what_would_trap_a_cpu_gives_a_number():
    x = torch.full((N,), -(2**31), dtype=torch.int32)
    y = -(torch.arange(N, dtype=torch.int32) % 2)
    out = torch.ones(5, N, dtype=torch.int32)
    undefined_on_a_cpu[(1,)](x, y, out)
    assert out[:3].unique(dim=1).tolist() == [[0], [-1], [-(2**31)]]


@triton.jit
def from_nvidia(x_ptr, out):
    x = tl.load(x_ptr + tl.arange(0, 64))
    store_rows(out, (libdevice.tanh(x), libdevice.log1p(x), libdevice.fast_expf(x)))
    store_rows(out + 192, (libdevice.rsqrt(x), libdevice.rint(x), libdevice.div_rn(x, 3.0)))
    store_rows(out + 384, (libdevice.isnan(x), libdevice.isinf(x), libdevice.pow(x, 2.0)))
    power = tl.inline_asm_elementwise("ex2.approx.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    tl.extra.cuda.gdc_wait()
    store_rows(out + 576, (power, libdevice.popc(tl.arange(0, 64))))


def test_libdevice_and_assembly():
    x, out = torch.cat([torch.randn(N - 5), torch.tensor(SPECIAL)]), torch.zeros(11, N)
    from_nvidia[(1,)](x, out)
    expected = [x.tanh(), x.log1p(), x.exp(), x.rsqrt(), x.round(), x / 3, x.isnan(), x.isinf()]
    expected += [x**2, x.exp2(), torch.tensor([n.bit_count() for n in range(N)])]
    torch.testing.assert_close(out, torch.stack(expected), equal_nan=True)
