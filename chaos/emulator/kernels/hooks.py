"""What Triton needs besides an executor to work without a GPU."""

from typing import Any

from triton.runtime.autotuner import Autotuner


def install() -> None:
    prune = Autotuner.prune_configs

    def first_config(self: Any, kwargs: dict[str, Any]) -> Any:
        # Timings on a CPU say nothing, and must not reach the cache that a GPU would read.
        self.cache_results = False
        return prune(self, kwargs)[:1]

    Autotuner.prune_configs = first_config
    Autotuner._bench = lambda *args, **kwargs: [0.0]
