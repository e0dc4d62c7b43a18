"""Takes the place of Triton's launcher: binds the arguments, runs the grid and reports a fault."""

import ctypes
import math
import struct
import threading
from array import array
from collections.abc import Iterator
from typing import Any

import torch
from triton.compiler import ASTSource
from triton.compiler.errors import CompilationError
from triton.runtime import jit

from . import addresses, regions, steps
from .compiler import abi
from .errors import EmulatorLimitError, IllegalMemoryAccessError, KernelError
from .frontend import BACKEND
from .native import NativeKernel
from .regions import TensorRegion

# The runner's kernels keep a row for each request. Others, such as Mamba's, write across rows.
_RUNNER_MODULES = ("vllm.v1.worker.gpu.", "vllm.v1.sample.")
_MAX_GRID = (2**31 - 1, 65_535, 65_535)  # CUDA's

Argument = tuple[str, Any, str]  # name, value and Triton's name for its type

# Launches run one at a time, as on one CUDA stream. A kernel's working memory is static.
_lock = threading.Lock()


def install() -> None:
    jit.JITFunction.run = run


def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    if warmup:  # its arguments may be mock tensors
        return
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    with _lock:
        if "_emulated" not in vars(kernel):
            kernel._emulated = _Kernel(kernel)
        kernel._emulated.launch(args, kwargs, grid)


class _Kernel:
    def __init__(self, function: Any) -> None:
        self._function = function
        self._name = function.fn.__name__
        self._check_rows = function.fn.__module__.startswith(_RUNNER_MODULES)
        self._bind = jit.create_function_from_signature(
            function.signature, function.params, BACKEND
        )
        self._compiled: dict[str, NativeKernel] = {}

    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> None:
        try:
            bound, specialization, _ = self._bind(*args, **kwargs)
        except TypeError as error:  # from Triton's own binder
            raise KernelError(f"wrong arguments for kernel {self._name}: {error}") from None
        arguments = [
            argument
            for (name, value), (type_, _) in zip(bound.items(), specialization, strict=True)
            for argument in _flatten(name, value, type_)
        ]
        # Unlike a GPU's, the code does not depend on what is aligned or divisible by 16.
        key = repr([(t, more) if _has_constants(t) else t for t, more in specialization])
        if key not in self._compiled:
            names = [name for name, _, _ in arguments]
            self._compiled[key] = self._compile(kwargs, bound, specialization, names)
        sizes = [*map(int, grid(bound) if callable(grid) else grid), 1, 1][:3]
        if any(size > limit for size, limit in zip(sizes, _MAX_GRID, strict=True)):
            raise KernelError(f"CUDA would refuse the grid {sizes} of kernel {self._name}")
        if kwargs.get("launch_cooperative_grid") and math.prod(sizes) > 1:
            raise self._limit("programs that wait for each other (a cooperative launch)")
        self._run(self._compiled[key], sizes, arguments)

    def _compile(
        self, kwargs: dict[str, Any], bound: dict[str, Any], specialization: Any, names: list[str]
    ) -> NativeKernel:
        function = self._function
        kwargs = {"debug": bool(function.debug)} | kwargs
        if function.is_gluon():
            raise self._limit("Gluon")
        options, signature, constants, _ = function._pack_args(
            BACKEND, kwargs, bound, specialization, None
        )
        try:
            return NativeKernel(ASTSource(function, signature, constants), options, names)
        except CompilationError:  # from Triton's front end, so a GPU has it too
            raise
        except EmulatorLimitError as error:
            raise self._limit(str(error)) from None
        except Exception as error:  # a flaw in the translation is no defect of vLLM's either
            raise self._limit(f"a translation ({error!r})") from error

    def _limit(self, what: str) -> EmulatorLimitError:
        return EmulatorLimitError(
            f"The emulator cannot run the Triton kernel {self._name}: it lacks {what}."
        )

    def _run(self, compiled: NativeKernel, grid: list[int], arguments: list[Argument]) -> None:
        numbers, reachable = array("q"), []
        for name, value, type_ in arguments:
            if type_.startswith("*"):
                reachable.append(regions.of_argument(name, self._tensor(value), self._check_rows))
            elif type_.startswith(("fp", "bf")):
                numbers.frombytes(struct.pack("d", value))
            else:
                numbers.append(ctypes.c_int64(int(value)).value)
        others = addresses.live() if compiled.uses_addresses else []
        reachable += [regions.of_address(*other, self._check_rows) for other in others]
        words = array("q", abi.Header(grid[0], grid[1], grid[2], len(reachable))) + numbers
        first_region = len(words)
        for region in reachable:
            words.extend(region.bounds)
        start = words.buffer_info()[0]
        if site := compiled.run(start):
            header = abi.Header(*words[: len(abi.Header._fields)])
            word = (header.region - start) // words.itemsize - first_region
            reached = dict(enumerate(reachable)).get(word // len(abi.Region._fields))
            raise self._failure(compiled.sites[site - 1], header, reached)

    def _tensor(self, value: Any) -> Any:
        tensor = value.base if isinstance(value, jit.TensorWrapper) else value
        if not isinstance(tensor, torch.Tensor):
            raise self._limit(
                f"the bounds of a {type(tensor).__name__} that is passed as a pointer"
            )
        return tensor

    def _failure(
        self, site: list[str], header: abi.Header, region: TensorRegion | None
    ) -> Exception:
        what, (line, *callers), step = site[0], site[1].splitlines(), steps.current
        requests = [f"{r} (row {step.rows[r]})" if r in step.rows else r for r in step.requests]
        program = (header.program_x, header.program_y, header.program_z)
        # On lines of their own, because a finding's summary has only the first.
        context = "".join(f"\nCalled from {caller}." for caller in callers)
        context += f"\nProgram {program}. Requests in the step: {', '.join(requests) or 'none'}."
        place = f"kernel {self._name} at {line}"
        if what == "assert":
            return KernelError(f"device-side assert triggered in {place}.{context}")
        access = regions.describe(what, region, header.address, header.row)
        return IllegalMemoryAccessError(f"illegal memory access in {place}: {access}.{context}")


def _has_constants(type_: Any) -> bool:
    return type_ == "constexpr" or isinstance(type_, tuple)


def _flatten(name: str, value: Any, type_: Any) -> Iterator[Argument]:
    """The arguments that are passed at run time."""
    if isinstance(type_, tuple):
        for position, (item, item_type) in enumerate(zip(value, type_, strict=True)):
            yield from _flatten(f"{name}[{position}]", item, item_type)
    elif type_ != "constexpr":
        yield name, value, type_
