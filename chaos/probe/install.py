"""Hooks the probe into whichever parts of vLLM this process turns out to run.

Nothing is opened here: vLLM forks its engine and workers after it has loaded plugins.
"""

from __future__ import annotations

from functools import partial, wraps
from typing import Any

from .imports import when_imported
from .listener import harmless, listen
from .middleware import ProbeMiddleware
from .step import Step

_WORKER_MODULES = ("vllm.v1.worker.worker_base", "vllm.worker.worker_base")


def install(directory: str) -> None:
    when_imported("uvicorn.config", partial(_hook_server, directory))
    for name in _WORKER_MODULES:
        when_imported(name, partial(_hook_worker, directory))


def _hook_server(directory: str, module: Any) -> None:
    """Outside all other middleware, so that what escapes the probe is what uvicorn logs."""
    load = module.Config.load

    @wraps(load)
    def load_with_probe(config: Any) -> None:
        load(config)
        with harmless():
            config.loaded_app = ProbeMiddleware(config.loaded_app, directory)

    module.Config.load = load_with_probe


def _hook_worker(directory: str, module: Any) -> None:
    """Every executor drives its worker, of whatever class, through this wrapper."""
    wrapper = getattr(module, "WorkerWrapperBase", None)
    if wrapper is None:
        return
    step = Step()
    init_device, execute_model = wrapper.init_device, getattr(wrapper, "execute_model", _delegate)

    def init_device_with_probe(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = init_device(self, *args, **kwargs)
        with harmless():
            step.listen(directory, getattr(self.worker, "device", None))
            if _is_under_ray(self):
                listen(directory, "ray", {})
        return result

    def execute_model_with_probe(self: Any, *args: Any, **kwargs: Any) -> Any:
        step.begin(args[0] if args else kwargs.get("scheduler_output"))
        return execute_model(self, *args, **kwargs)

    wrapper.init_device = init_device_with_probe
    wrapper.execute_model = execute_model_with_probe


def _is_under_ray(wrapper: Any) -> bool:
    parallel = getattr(getattr(wrapper, "vllm_config", None), "parallel_config", None)
    has_ray_engines = getattr(parallel, "data_parallel_backend", None) == "ray"
    return has_ray_engines or bool(getattr(parallel, "use_ray", False))


def _delegate(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    return wrapper.worker.execute_model(*args, **kwargs)
