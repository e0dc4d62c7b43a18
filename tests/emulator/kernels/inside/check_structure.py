"""Shapes, reductions, control flow, pointers and the ways to launch, against the interpreter."""

import pytest
import torch
import triton
import triton.language as tl

from chaos.emulator.kernels import EmulatorLimitError, native
from chaos.emulator.kernels.compiler import program
from chaos.emulator.kernels.errors import KernelError
from chaos.emulator.limits import naming_limits

from .executors import assert_same, assert_same_writes


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@triton.jit
def store_all(out, values):
    for row in tl.static_range(len(values)):
        flat = tl.ravel(values[row])
        tl.store(out + row * 512 + tl.arange(0, flat.shape[0]), flat)


@triton.jit
def shapes(x_ptr, out):
    x = tl.load(x_ptr + tl.arange(0, 128))
    cube = tl.reshape(x, (2, 4, 16))
    even, odd = tl.split(tl.reshape(x, (64, 2)))
    places = (tl.arange(0, 8)[None, :] * 5 + tl.arange(0, 8)[:, None]) % 16
    store_all(out, (tl.permute(cube, (2, 0, 1)), tl.join(odd, even), tl.flip(cube, 1), tl.sort(x)))
    store_all(out + 2048, (tl.gather(x.reshape(8, 16), places, 1), even[:, None] * tl.arange(0, 4)))
    store_all(out + 3072, (tl.cat(odd, even, can_reorder=True), tl.topk(x, 8)))


def test_shapes():
    assert_same_writes(shapes, (1,), torch.randn(128), torch.zeros(8, 512))


@triton.jit
def then(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b


@triton.jit
def reductions(x_ptr, out, axis: tl.constexpr, middle: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, 32 * middle)).reshape(2, middle, 16)
    store_all(out, (tl.sum(x, axis), tl.max(x, axis), tl.argmax(x, axis), tl.argmin(x, axis)))
    _, forwards = tl.associative_scan((x % 2, x), axis, then)
    _, backwards = tl.associative_scan((x % 2, x), axis, then, reverse=True)
    store_all(out + 2048, (tl.cumsum(x, axis), forwards, backwards))
    tl.store(out + 3584, tl.sum(x) + tl.max(x.reshape(1, 32 * middle), 1).item())


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32], ids=str)
@pytest.mark.parametrize(("axis", "middle"), [(0, 4), (1, 4), (2, 4), (1, 1)])
def test_reductions_and_scans(axis, middle, dtype):
    x = torch.randint(-4, 4, (128,)).to(dtype)  # with ties
    assert_same_writes(reductions, (1,), x, torch.zeros(8, 512), axis=axis, middle=middle)


@triton.jit
def count(x_ptr, out):
    x = tl.load(x_ptr + tl.arange(0, 256))
    store_all(out, (tl.histogram(x, 32), tl.histogram(x, 32, mask=x % 3 == 1)))


def test_histogram():
    x, out = torch.randint(-3, 40, (256,), dtype=torch.int32), torch.zeros(2, 512)
    count[(1,)](x, out)
    expected = x[(x >= 0) & (x < 32)].bincount().float()
    assert torch.equal(out[:, :32], torch.stack([expected, expected * (torch.arange(32) % 3 == 1)]))


@triton.jit
def product(a_ptr, b_ptr, out, batch: tl.constexpr):
    a = tl.load(a_ptr + tl.arange(0, batch * 512)).reshape(batch, 16, 32)
    b = tl.load(b_ptr + tl.arange(0, batch * 2048)).reshape(batch, 32, 64)
    if batch == 1:
        a, b = a.reshape(16, 32), b.reshape(32, 64)
    tl.store(out + tl.arange(0, batch * 1024), tl.ravel(tl.dot(a, b, tl.dot(a, b))))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_dot(dtype, batch):
    a, b = torch.randn(batch, 16, 32).to(dtype), torch.randn(batch, 32, 64).to(dtype)
    out = torch.zeros(batch, 16, 64)
    product[(1,)](a, b, out, batch)
    torch.testing.assert_close(out, 2 * a.float() @ b.float(), atol=1e-4, rtol=1e-4)


@triton.jit(noinline=True)
def halved_if_even(n):
    if n % 2 == 0:
        return n // 2
    return 3 * n + 1


@triton.jit
def control_flow(x_ptr, out, n):
    row = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    if row == 2:
        return
    pointers = x_ptr + tl.arange(0, 16)
    a, b = tl.load(pointers), tl.zeros([16], tl.float32)
    for i in range(n + row, 0, -2):
        a, b = b + i, a  # each from the other's old value
        pointers += 1
        if i % 3 == 0 and row != 1:
            b += tl.load(pointers, mask=tl.arange(0, 16) < i, other=-1.0)
        elif i == 4:
            a = -a
    steps = row + 3
    while steps != 1:
        steps = halved_if_even(steps)
        b += 1
    tl.store(out + row * 32 + tl.arange(0, 32), tl.interleave(a, b))


@pytest.mark.parametrize("n", [0, 1, 9])
def test_control_flow(n):
    assert_same_writes(control_flow, (2, 3), torch.randn(32), torch.zeros(6, 32), n)


@triton.jit
def atomics(x_ptr, out, floats, old):
    lanes = tl.arange(0, 16)
    x, places = tl.load(x_ptr + tl.program_id(0) * 16 + lanes), out + lanes % 4
    tl.store(old + lanes, tl.atomic_add(places, x, mask=x > -50) * (x > -50))
    tl.atomic_max(places + 4, x)
    tl.atomic_min(places + 8, x)
    tl.atomic_or(places + 12, x)
    tl.atomic_xor(places + 16, x)
    tl.atomic_and(places + 20, x)
    tl.atomic_xchg(out + 24 + lanes, x)
    tl.store(old + 16, tl.atomic_cas(out + 40, -1, tl.program_id(0) + 7))
    tl.atomic_add(floats + lanes % 2, x * 0.5)
    tl.atomic_max(floats + 2 + lanes % 2, x * 0.5)


def test_atomics():
    x, out = torch.randint(-99, 99, (48,), dtype=torch.int32), torch.full((41,), -1).int()
    assert_same_writes(atomics, (3,), x, out, torch.zeros(4), torch.zeros(17).int())


@triton.jit
def pointers(table, a_ptr, b_ptr, out):
    lanes = tl.arange(0, 8)
    each = tl.load(table + lanes % 2).to(tl.pointer_type(tl.float32)) + lanes
    either = tl.where(lanes < 3, a_ptr + lanes, b_ptr + lanes)
    moved = (a_ptr.to(tl.int64) + 4).to(tl.pointer_type(tl.float32))
    as_bytes = b_ptr.to(tl.pointer_type(tl.uint8))
    store_all(
        out, (tl.load(each), tl.load(either), tl.load(moved + lanes), tl.load(as_bytes + lanes))
    )


def test_pointers_from_tables_choices_and_casts():
    def compute():
        a, b, c, d, out = *(torch.randn(9) for _ in range(4)), torch.zeros(4, 512)
        pointers[(1,)](torch.tensor([c.data_ptr(), d.data_ptr()]), a, b, out)
        return out

    assert_same(compute)


@triton.jit
def blocks(x_ptr, out):
    block = tl.make_block_ptr(x_ptr, (5, 12), (12, 1), (0, 0), (8, 16), (1, 0))
    padded = tl.load(tl.advance(block, (1, 0)), boundary_check=(0, 1), padding_option="zero")
    described = tl.make_tensor_descriptor(x_ptr, [5, 12], [12, 1], [8, 16]).load([2, 0])
    store_all(out, (padded, described))


def test_block_pointers_and_descriptors():
    assert_same_writes(blocks, (1,), torch.randn(5, 12), torch.zeros(2, 512))


@triton.autotune([triton.Config({"size": 4}), triton.Config({"size": 8})], key=[])
@triton.heuristics({"given": lambda args: args["absent"] is not None})
@triton.jit
def arguments(pair, absent, scale, flag, large, size: tl.constexpr, given: tl.constexpr):
    out, offset = pair
    tl.static_assert(not given)
    lanes = tl.program_id(0) * size + tl.arange(0, size)
    tl.store(out + lanes, lanes * scale + offset + flag + large % 10)


@pytest.mark.parametrize("offset", [1, 2])
def test_kinds_of_arguments_and_launches(offset):
    out = torch.zeros(8)
    arguments[lambda meta: (8 // meta["size"],)]((out, offset), None, 0.5, True, 2**63 + 1)
    assert torch.equal(out, torch.arange(8) * 0.5 + offset + 1 + 9)


@triton.jit
def fill(out, value: tl.constexpr):
    tl.store(out, value)


def test_an_empty_grid_runs_nothing():
    out = torch.zeros(1)
    fill[(0,)](out, 1)
    assert out.item() == 0


def test_machine_code_is_kept_for_the_next_process(monkeypatch):
    out = torch.zeros(1)
    fill[(1,)](out, 5)
    monkeypatch.setattr(native, "translate", None)
    out.zero_()
    triton.jit(fill.fn)[(1,)](out, 5)
    assert out.item() == 5


def test_damaged_machine_code_is_made_again(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    out = torch.zeros(1)
    fill[(1,)](out, 6)
    (stored,) = tmp_path.glob("*/emulator.bin")
    stored.write_bytes(stored.read_bytes()[:-500])
    triton.jit(fill.fn)[(1,)](out.zero_(), 6)
    assert out.item() == 6


def test_a_grid_that_cuda_would_refuse():
    fill[(70_000, 2)](torch.zeros(1), 1)
    with pytest.raises(KernelError, match="refuse the grid"), naming_limits():
        fill[(2, 70_000)](torch.zeros(1), 1)


def test_a_missing_argument_is_no_limit_of_the_emulator():
    with pytest.raises(KernelError, match="wrong arguments for kernel fill"), naming_limits():
        fill[(1,)](torch.zeros(1))


@triton.jit
def unknown_assembly(out):
    tl.store(out, tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, True, 1))


def test_what_the_executor_lacks_is_its_own_limit(monkeypatch):
    with pytest.raises(
        EmulatorLimitError, match=r"unknown_assembly.*%smid.*check_structure.py:\d+"
    ):
        unknown_assembly[(1,)](torch.zeros(1))
    with pytest.raises(EmulatorLimitError, match="cooperative"):
        fill[(2,)](torch.zeros(1), 1, launch_cooperative_grid=True)
    monkeypatch.delitem(program._HANDLERS, "tt.store")
    with pytest.raises(EmulatorLimitError, match=r"fill: it lacks the Triton operation tt\.store"):
        fill[(1,)](torch.zeros(1), 77)
    monkeypatch.setitem(program._HANDLERS, "tt.store", None)
    with pytest.raises(EmulatorLimitError, match="TypeError"):
        fill[(1,)](torch.zeros(1), 78)


def test_a_kernel_that_triton_rejects_is_no_limit():
    with pytest.raises(triton.CompilationError):
        fill[(1,)](torch.zeros(1), "text")
