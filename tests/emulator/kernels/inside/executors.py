"""Installs the executor, and runs the same code in Triton's interpreter for comparison."""

import multiprocessing
import tempfile

import torch

from chaos.emulator import kernels
from chaos.emulator.kernels import interpreter

kernels.install()
torch.set_num_threads(1)  # A pool of threads does not survive a fork.


def interpreted(compute):
    """In a child process, because the interpreter leaves triton.language patched."""

    def child(path):
        interpreter.install()
        torch.save(compute(), path)

    with tempfile.NamedTemporaryFile() as file:
        process = multiprocessing.get_context("fork").Process(target=child, args=[file.name])
        process.start()
        process.join()
        assert process.exitcode == 0, "The interpreter failed."
        return torch.load(file.name)


def assert_same(compute, **tolerance):
    """`compute` makes its inputs, which are seeded, and returns what its kernels wrote."""
    torch.manual_seed(0)
    ours = compute()
    torch.manual_seed(0)
    expected = interpreted(compute)
    torch.testing.assert_close(ours, expected, equal_nan=True, **tolerance)
    return ours


def assert_same_writes(kernel, grid, *args, **constants):
    def compute():
        copies = [arg.clone() if torch.is_tensor(arg) else arg for arg in args]
        kernel[grid](*copies, **constants)
        return [copy for copy in copies if torch.is_tensor(copy)]

    before = [arg for arg in args if torch.is_tensor(arg)]
    after = assert_same(compute)
    assert not all(map(torch.equal, before, after)), "The kernel wrote nothing."
