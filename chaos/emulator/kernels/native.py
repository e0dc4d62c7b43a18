"""Compiles a kernel to machine code with llvmlite, which vLLM has through numba, and caches it."""

import ctypes
import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import triton
from triton.runtime.cache import get_cache_manager

from . import frontend
from .compiler.program import translate
from .compiler.runtime import ENTRY

_FILE = "emulator.bin"  # a SHA-256 of the rest, a line of JSON and an object file
# The optimizer needs two minutes for vLLM's top-k kernel of 88,000 lines, which would be a stall.
_MAX_OPTIMIZED_LINES = 10_000


class NativeKernel:
    """One specialization of a kernel. `run` takes the address of its words (see compiler/abi)."""

    def __init__(self, source: Any, options: Any, argument_names: list[str]) -> None:
        identity = [_build(), source.hash(), source.fn.fn.__code__.co_filename, options.debug]
        stored = get_cache_manager(hashlib.sha256(repr(identity).encode()).hexdigest())
        if (contents := _read(stored.get_file(_FILE))) is None:
            translation = translate(*frontend.generic_ir(source, options), argument_names)
            facts = json.dumps([translation.sites, translation.uses_addresses])
            contents = facts.encode() + b"\n" + _machine_code(translation.llvm)
            stored.put(hashlib.sha256(contents).digest() + contents, _FILE)
        line, _, code = contents.partition(b"\n")
        self.sites, self.uses_addresses = json.loads(line)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)
        self.run = signature(self._engine.get_function_address(ENTRY))


def _read(path: str | None) -> bytes | None:
    """Damaged code would crash the worker, and look like a defect of vLLM's."""
    data = Path(path).read_bytes() if path else b""
    return data[32:] if hashlib.sha256(data[32:]).digest() == data[:32] else None


@cache
def _build() -> str:
    """All that the machine code depends on besides the kernel."""
    digest = hashlib.sha256()
    for path in [Path(frontend.__file__), *sorted(Path(__file__).parent.glob("compiler/*.py"))]:
        digest.update(path.read_bytes())
    digest.update(Path(__file__).read_bytes())
    return repr([digest.hexdigest(), triton.__version__, llvmlite.__version__, _processor()])


@cache
def _processor() -> tuple[str, str]:
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _machine(level: int = 0) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(*_processor(), level, jit=True)


def _machine_code(text: str) -> bytes:
    optimize = text.count("\n") <= _MAX_OPTIMIZED_LINES
    machine = _machine(1 if optimize else 0)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # These add to the time to compile, and a kernel is compiled during the step that first runs it.
    tuning.loop_unrolling = tuning.loop_interleaving = tuning.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, tuning)
    (builder.getModulePassManager() if optimize else _quick_passes()).run(module, builder)
    code: bytes = machine.emit_object(module)
    return code


def _quick_passes() -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes
