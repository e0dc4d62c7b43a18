"""Notes which branches and kernels of vLLM run, and what kinds of step its scheduler makes.

The fork server imports this before vLLM, and it does nothing unless the variable names a file.
Each process appends a line to that file when it first reaches something. coverage.py would have to
be installed into vLLM's environment, and before Python 3.12 it slows down every line.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from .branches import Finder
from .imports import when_imported
from .terms import AREAS, COVERAGE_VARIABLE


class Reached(dict[object, None]):
    """Looking a key up notes it. From the second time on, that costs only the look-up."""

    def __init__(self, path: str, prefix: str) -> None:
        self._path, self._prefix = path, prefix

    def __missing__(self, key: object) -> None:
        self[key] = None
        with suppress(OSError), Path(self._path).open("a") as file:
            file.write(f"{self._prefix} {key}\n")


def install(path: str) -> None:
    def reached_in(module: str, branches: int) -> Reached:
        Reached(path, f"module {module}")[branches]
        return Reached(path, f"branch {module}")

    packages = tuple(f"{package}." for some in AREAS.values() for package in some)
    sys.meta_path.insert(0, Finder(packages, reached_in))
    when_imported("triton.runtime.jit", lambda module: _hook_kernels(module, path))
    when_imported("vllm.v1.worker.worker_base", lambda module: _hook_steps(module, path))


def _hook_kernels(module: ModuleType, path: str) -> None:
    kernels, init = Reached(path, "kernel"), module.JITFunction.__init__

    @wraps(init)
    def init_with_hook(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        name = f"{self.fn.__module__}.{self.fn.__name__}"
        self.add_pre_run_hook(lambda *_, **__: kernels[name])

    module.JITFunction.__init__ = init_with_hook


def _hook_steps(module: ModuleType, path: str) -> None:
    steps, execute_model = Reached(path, "step"), module.WorkerWrapperBase.execute_model

    @wraps(execute_model)
    def execute_and_note(self: Any, scheduler_output: Any, *args: Any, **kwargs: Any) -> Any:
        with suppress(AttributeError):  # of another release
            steps[kind_of(scheduler_output, self.vllm_config.scheduler_config)]
        return execute_model(self, scheduler_output, *args, **kwargs)

    module.WorkerWrapperBase.execute_model = execute_and_note


def kind_of(step: Any, limits: Any) -> str:
    """What happens in it at once. Most of the scheduler's defects take two or three of these."""
    new, old = step.scheduled_new_reqs, step.scheduled_cached_reqs
    sampling = [one.sampling_params for one in new if one.sampling_params]
    facts = {
        "arrival": new,
        "cached-prefix": any(one.num_computed_tokens for one in new),
        "resumption": getattr(old, "resumed_req_ids", None) or any(map(_is_resumed, new)),
        "chunk": 0 in old.num_output_tokens,
        "decode": any(old.num_output_tokens),
        "finish": step.finished_req_ids,
        "preemption": getattr(step, "preempted_req_ids", None),
        "full-batch": len(step.num_scheduled_tokens) >= limits.max_num_seqs,
        "full-step": step.total_num_scheduled_tokens >= limits.max_num_batched_tokens,
        "speculation": step.scheduled_spec_decode_tokens,
        "grammar": getattr(step, "has_structured_output_requests", False),
        "encoder": step.scheduled_encoder_inputs,
        "adapter": any(one.lora_request for one in new),
        "prompt-logprobs": any(one.prompt_logprobs is not None for one in sampling),
    }
    return "+".join(name for name, holds in facts.items() if holds) or "empty"


def _is_resumed(request: Any) -> bool:
    """The newer model runner takes it as a new request whose prompt goes on with its answer."""
    return len(getattr(request, "prefill_token_ids", None) or ()) > len(
        request.prompt_token_ids or ()
    )


if file_name := os.environ.get(COVERAGE_VARIABLE):
    install(file_name)
