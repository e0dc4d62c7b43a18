"""Takes the place of Triton's launcher: binds the arguments, runs the grid and reports a fault."""

import ctypes
import math
import struct
import threading
from array import array
from collections.abc import Iterator
from typing import Any

from triton.compiler import ASTSource
from triton.compiler.errors import CompilationError
from triton.runtime import jit

from . import regions, steps
from .compiler import abi
from .errors import EmulatorLimitError, IllegalMemoryAccessError
from .frontend import BACKEND
from .native import NativeKernel
from .regions import Region

# The runner's kernels keep a row for each request. Others, such as Mamba's, write across rows.
_RUNNER_MODULES = ("vllm.v1.worker.gpu.", "vllm.v1.sample.")
_FindRegion = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)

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
        bound, specialization, _ = self._bind(*args, **kwargs)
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

    def _run(
        self, compiled: NativeKernel, grid: list[int], arguments: list[tuple[str, Any, str]]
    ) -> None:
        memory = _Memory(self._check_rows)
        find_region = _FindRegion(memory.find)
        address = ctypes.cast(find_region, ctypes.c_void_p).value or 0
        words = array("q", abi.Header(grid[0], grid[1], grid[2], address))
        placed = []
        for name, value, type_ in arguments:
            if type_.startswith("*"):
                tensor = value.base if isinstance(value, jit.TensorWrapper) else value
                region = regions.of_argument(name, tensor, self._check_rows)
                placed.append((len(words), region))
                words.extend(region.bounds)
            elif type_.startswith(("fp", "bf")):
                words.frombytes(struct.pack("d", value))
            else:
                words.append(ctypes.c_int64(int(value)).value)
        start = words.buffer_info()[0]
        memory.regions = {start + words.itemsize * at: region for at, region in placed}
        if site := compiled.run(start):
            header = abi.Header(*words[: len(abi.Header._fields)])
            raise self._failure(*compiled.sites[site - 1], header=header, memory=memory)

    def _failure(
        self, what: str, lines: str, *, header: abi.Header, memory: "_Memory"
    ) -> Exception:
        step = steps.current
        requests = [f"{r} (row {step.rows[r]})" if r in step.rows else r for r in step.requests]
        program = (header.program_x, header.program_y, header.program_z)
        # A finding's summary has the first line.
        line, *callers = lines.splitlines()
        context = "".join(f"\nCalled from {caller}." for caller in callers)
        context += f"\nProgram {program}. Requests in the step: {', '.join(requests) or 'none'}."
        if what == "assert":
            return RuntimeError(f"device-side assert triggered in {self._name} at {line}.{context}")
        region = memory.regions.get(header.region, regions.NOWHERE)
        access = regions.describe(what, region, header.address, header.row)
        return IllegalMemoryAccessError(
            f"illegal memory access in kernel {self._name} at {line}: {access}.{context}"
        )


class _Memory:
    """The regions of one launch, by the address at which the kernel reads their bounds."""

    def __init__(self, check_rows: bool) -> None:
        self.regions: dict[int, Region] = {}
        self._check_rows = check_rows
        self._words: list[array[int]] = []

    def find(self, address: int) -> int:
        """Called by a kernel that turns a number into a pointer."""
        for place, region in self.regions.items():
            if region.bounds.start <= address < region.bounds.end:
                return place
        region = regions.of_address(address, self._check_rows)
        self._words.append(array("q", region.bounds))
        place = self._words[-1].buffer_info()[0]
        if region is not regions.NOWHERE:
            self.regions[place] = region
        return place


def _has_constants(type_: Any) -> bool:
    return type_ == "constexpr" or isinstance(type_, tuple)


def _flatten(name: str, value: Any, type_: Any) -> Iterator[tuple[str, Any, str]]:
    """The name, value and type of each argument that is passed at run time."""
    if isinstance(type_, tuple):
        for position, (item, item_type) in enumerate(zip(value, type_, strict=True)):
            yield from _flatten(f"{name}[{position}]", item, item_type)
    elif type_ != "constexpr":
        yield name, value, type_
