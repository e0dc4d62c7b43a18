"""Planted faults are caught before they touch memory, and what is legal is let through."""

import gc
import inspect
import re

import pytest
import torch
import triton
import triton.language as tl
from vllm.v1.worker.cpu.buffer_utils import UvaBuffer
from vllm.v1.worker.gpu import buffer_utils, input_batch

from chaos.emulator.kernels import IllegalMemoryAccessError, launch, step
from chaos.emulator.kernels.errors import KernelError
from chaos.emulator.limits import naming_limits

from . import executors  # noqa: F401

ACCESSES = ["load", "store", "add", "swap"]


@pytest.fixture
def in_the_runner(monkeypatch):
    monkeypatch.setattr(launch, "_RUNNER_MODULES", (__name__,))


def illegal(pattern):
    return pytest.raises(IllegalMemoryAccessError, match=pattern)


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(number for number, line in enumerate(lines) if text in line)


@triton.jit
def access(data, out, start, count, how: tl.constexpr):
    lanes = tl.arange(0, 8)
    places, mask = data + start + tl.program_id(0) + lanes, lanes < count
    if how == "load":
        tl.store(out + lanes, tl.load(places, mask=mask))
    elif how == "store":
        tl.store(places, 1, mask=mask)
    elif how == "add":
        tl.atomic_add(places, 1, mask=mask)
    else:
        tl.atomic_cas(data + start + count - 1, 0, 1)


@pytest.mark.parametrize("how", ACCESSES)
@pytest.mark.parametrize(
    ("start", "count", "element"), [(6, 5, 10), (-1, 1, -1), (2**40, 1, 2**40)]
)
def test_an_access_outside_the_storage(how, start, count, element):
    around = torch.zeros(30, dtype=torch.int32)
    data = torch.from_numpy(around.numpy()[10:20])  # a storage with known neighbours
    with illegal(rf"outside `data` of shape \[10\]: element {element}, .* elements 0 to 9\."):
        access[(1,)](data, torch.zeros(8), start, count, how)
    assert not around[:10].any()
    assert not around[20:].any()


@pytest.mark.parametrize("how", ACCESSES)
def test_the_last_element_and_masked_lanes_are_legal(how):
    data, out = torch.zeros(10, dtype=torch.int32), torch.ones(8)
    access[(1,)](data, out, 6, 4, how)
    assert (data[9].item(), out[3].item()) == ((0, 0) if how == "load" else (1, 1))


def test_an_empty_tensor_may_be_passed_but_not_read():
    access[(1,)](torch.zeros(0), torch.zeros(8), 0, 0, "load")
    with illegal("storage is empty"):
        access[(1,)](torch.zeros(0), torch.zeros(8), 0, 2, "load")


def test_a_slice_may_reach_the_rest_of_its_storage():
    data = torch.zeros(10)
    access[(1,)](data[4:6], torch.zeros(8), -4, 8, "store")
    assert data.sum() == 8


def test_the_error_names_kernel_line_tensor_program_and_requests():
    with step(["a", "b"], {"a": 3, "c": 0}), pytest.raises(IllegalMemoryAccessError) as raised:
        access[(4,)](torch.zeros(10), torch.zeros(8), 0, 8, "store")
    assert str(raised.value) == (
        f"illegal memory access in kernel access at {__file__}:{line_of(access, 'store(places')}: "
        "store outside `data` of shape [10]: element 10, where its storage has elements 0 to 9.\n"
        "Program (3, 0, 0). Requests in the step: a (row 3), b."
    )


@triton.jit
def calls_a_helper(data):
    access(data, data, 5, 8, "store")


def test_a_fault_in_a_helper_names_both_lines():
    inner, outer = line_of(access, "store(places"), line_of(calls_a_helper, "access(")
    with illegal(rf"calls_a_helper at \S+:{inner}: store .*\nCalled from \S+:{outer}\."):
        calls_a_helper[(1,)](torch.zeros(8))


@triton.jit
def as_words(data, place):
    tl.store(data.to(tl.pointer_type(tl.int64)) + place, 1)


def test_an_element_that_straddles_the_end():
    as_words[(1,)](torch.zeros(12, dtype=torch.uint8), 0)
    with illegal("store outside `data`"):
        as_words[(1,)](torch.zeros(23, dtype=torch.uint8), 2)


@triton.jit
def through_a_table(table, place):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + place, 1)


def test_a_pointer_from_a_table_keeps_its_bounds_and_dies_with_its_tensor():
    data = torch.zeros(5)
    table = torch.tensor([data.data_ptr()])
    through_a_table[(1,)](table, 4)
    assert data[4] == 1
    with illegal(r"address was taken at \S+check_bounds.py:\d+ of shape \[5\]: element 5"):
        through_a_table[(1,)](table, 5)
    del data
    gc.collect()
    for stale in (table, torch.tensor([0])):
        with illegal("in no live tensor"):
            through_a_table[(1,)](stale, 4)


@triton.jit
def overflows(data, row, row_stride):
    tl.store(data + row * row_stride, 1)


def test_an_offset_that_overflows_int32_as_it_does_on_a_gpu():
    data = torch.empty(2**31 + 1, dtype=torch.uint8)  # never touched, so it takes no memory
    with illegal(f"element {-(2**31)},"):
        overflows[(1,)](data, 2**11, 2**20)


def in_rows(data, row_stride, row, column, how: tl.constexpr):
    if how == "scalar":
        tl.store(data + row * row_stride + column, 1)
    elif how == "one sum":
        tl.store(data + (row.to(tl.int64) * row_stride + column), 1)
    elif how == "block of rows":
        tl.atomic_add(data + (row - tl.arange(0, 2))[:, None] * row_stride + column, 1)
    elif how == "row by row":
        place = data + 0 * row_stride
        for _ in range(row + 1):
            place += row_stride
        tl.store(place + column + (0 - row_stride), 1)
    else:
        tl.store(data, tl.load(data + row * row_stride + column))


@pytest.mark.usefixtures("in_the_runner")
@pytest.mark.parametrize("how", ["scalar", "one sum", "block of rows", "row by row"])
def test_a_write_that_runs_into_another_row(how):
    kernel, data = triton.jit(in_rows), torch.zeros(4, 6)
    kernel[(1,)](data, 6, 2, 5, how)
    assert data[2, 5] == 1
    for column, reached in ((6, 3), (-1, 1)):
        with illegal(rf"another row of `data` .* column {column} of row 2 lies in row {reached}"):
            kernel[(1,)](data, 6, 2, column, how)
    assert not data[3].any()


@pytest.mark.usefixtures("in_the_runner")
def test_what_the_row_check_lets_through():
    kernel, data = triton.jit(in_rows), torch.zeros(4, 2, 6)
    kernel[(1,)](data, 12, 2, 14, "load")
    kernel[(1,)](data, 6, 0, 14, "scalar")  # not the stride of its rows
    kernel[(1,)](data.view(8, 6).T, 1, 2, 14, "scalar")  # its rows interleave
    assert data.sum() == 2


def test_rows_are_not_checked_outside_the_runner():
    data = torch.zeros(4, 6)
    triton.jit(in_rows)[(1,)](data, 6, 2, 6, "scalar")
    assert data[3, 0] == 1


@pytest.mark.usefixtures("in_the_runner")
@pytest.mark.parametrize("shape", [(4,), (4, 6)])
def test_a_write_to_the_state_of_a_request_that_is_not_in_the_step(shape):
    kernel, data, rows = triton.jit(in_rows), torch.zeros(shape), {"idle": 2}
    with step(["new"], rows, [data]):
        rows["new"] = 3
        for row in (3, 0):  # its own, and one that is free
            kernel[(1,)](data, data.stride(0), row, 0, "scalar")
        with illegal(re.escape("row 2 (request idle) is not in the step")):
            kernel[(1,)](data, data.stride(0), 2, 0, "scalar")
    assert data.sum() == 2


def test_vllms_staged_write_of_more_than_a_row(monkeypatch):
    monkeypatch.setattr(buffer_utils, "is_uva_available", lambda: True)
    monkeypatch.setattr(buffer_utils, "UvaBuffer", UvaBuffer)
    staged = buffer_utils.StagedWriteTensor((4, 1024), torch.int32, torch.device("cpu"))
    staged.stage_write(1, 0, list(range(1024)))
    staged.apply_write()
    staged.stage_write(1, 0, list(range(1025)))
    pattern = (
        r"_apply_write_kernel at vllm/v1/worker/gpu/buffer_utils.py:\d+: store into another row"
        r".* column 1024 of row 1 \(request a\) lies in row 2 \(request b\)"
    )
    with step(["a", "b"], {"a": 1, "b": 2}, [staged.gpu]), illegal(pattern):
        staged.apply_write()


def test_vllms_update_of_a_request_past_the_end_of_its_row():
    def update(length):
        one = torch.ones(1, dtype=torch.int32)
        tokens, lengths = torch.zeros(3, 16, dtype=torch.int32), torch.full((3,), length).int()
        computed, last = torch.zeros(3, dtype=torch.int32), torch.zeros(3, 1, dtype=torch.int64)
        sampled, starts = torch.tensor([[9]]), torch.tensor([0, 1], dtype=torch.int32)
        input_batch.post_update(
            one, computed, last, None, sampled, one, one - 1, starts, tokens, lengths
        )
        return tokens

    assert update(15)[1, 15] == 9
    with illegal(r"_post_update_kernel .* `all_token_ids_ptr` .* column 16 of row 1 lies in row 2"):
        update(16)


@triton.jit(debug=True)
def asserts(data):
    tl.device_assert(tl.load(data + tl.arange(0, 4)) >= 0, "negative")


def test_a_device_assert():
    asserts[(1,)](torch.zeros(4))
    words = "^device-side assert triggered in kernel asserts at"
    with pytest.raises(KernelError, match=words), naming_limits():
        asserts[(1,)](torch.tensor([0, 0, -1, 0]))
