"""Turns a launch into Triton's IR with Triton's own front end, which needs no GPU."""

from typing import Any

import triton.language as tl
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend

from .errors import EmulatorLimitError

TARGET = GPUTarget("cuda", 90, 32)
BACKEND = make_backend(TARGET)
# Alignment does not matter here, and asking for it would count as taking each tensor's address.
BACKEND.supports_native_tensor_specialization = False
BACKEND.get_tensor_specialization = lambda tensor, **kwargs: ""

# What is left after them is plain pointers, basic blocks and jumps.
_PASSES = [
    passes.common.add_inliner,
    # Later releases of Triton rewrite block pointers in the front end.
    getattr(passes.ttir, "add_rewrite_tensor_pointer", lambda manager: None),
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer,
    passes.common.add_canonicalizer,
    passes.convert.add_scf_to_cf,
    passes.common.add_inliner,
    passes.common.add_cse,
    passes.common.add_symbol_dce,
]


def generic_ir(source: Any, options: Any) -> tuple[str, str]:
    """The module as text in MLIR's generic form, and the name of the kernel in it."""
    # vLLM's CPU back end puts a plain function here, which the compiler rejects.
    tl.debug_barrier = tl.core.debug_barrier
    context = ir.context()
    ir.load_dialects(context)
    BACKEND.load_dialects(context)
    module = source.make_ir(
        TARGET,
        options,
        BACKEND.get_codegen_implementation(options),
        BACKEND.get_module_map(),
        context,
    )
    manager = ir.pass_manager(context)
    for add in _PASSES:
        add(manager)
    try:
        manager.run(module, "emulator")
    except RuntimeError as error:
        raise EmulatorLimitError("this kernel's control flow") from error
    name = module.get_entry_func_name()
    # The bindings give no float constants, jump targets or lines of stores, and have no switch
    # for the generic form. MLIR uses it for an invalid module, and this attribute makes it one.
    module.set_attr("generic", ir.builder(context).get_bool_attr(True))
    return module.str(), name
