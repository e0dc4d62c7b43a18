"""vLLM's GPU worker, less what measures, compiles and warms up a GPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any

import torch

from . import attention, device, experts, kernels, offloading
from .kernels import top_k
from .limits import naming_limits
from .sleep import SleepBackend

device.install()
kernels.install()

from vllm.utils.gc_utils import freeze_gc_heap  # noqa: E402
from vllm.utils.torch_utils import set_random_seed  # noqa: E402
from vllm.v1.worker import gpu_worker  # noqa: E402
from vllm.v1.worker.gpu import buffer_utils  # noqa: E402
from vllm.v1.worker.worker_base import CompilationTimes  # noqa: E402

CACHE_TOKENS = 32_768
MAX_DEFAULT_CACHE_BYTES = 1 << 30


class EmulatorWorker(gpu_worker.Worker):  # type: ignore[misc]
    _request_ids: tuple[str, ...] = ()

    @naming_limits()
    def init_device(self) -> None:
        self.device = torch.device("cpu")
        buffer_utils.is_uva_available = lambda: True
        buffer_utils.get_accelerator_view_from_cpu_tensor = lambda tensor: tensor
        backend = self.vllm_config.attention_config.backend
        if backend is None or backend.name != "TRITON_ATTN":
            attention.install()
        attention.allow_every_cache_type()
        experts.install()
        if self.vllm_config.kv_transfer_config is not None:
            offloading.install()
        self._sleep_mode_backend = SleepBackend(self.vllm_config)
        gpu_worker.init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        set_random_seed(self.model_config.seed)
        if hasattr(self, "_init_workspace_and_model_runner"):
            self._init_workspace_and_model_runner()
            return
        # Older releases do this at the end of their `init_device`, which accepts only CUDA.
        gpu_worker.init_workspace_manager(self.device)
        module = "gpu.model_runner" if self.use_v2_model_runner else "gpu_model_runner"
        runner_class = import_module(f"vllm.v1.worker.{module}").GPUModelRunner
        self.model_runner = runner_class(self.vllm_config, self.device)

    def _maybe_get_memory_pool_context(self, tag: str) -> AbstractContextManager[None]:
        return nullcontext()

    def determine_available_memory(self) -> int:
        if asked := self.cache_config.kv_cache_memory_bytes:
            return int(asked)
        model, parallel = self.model_config, self.parallel_config
        layers = model.get_num_layers(parallel) + bool(self.speculative_config)
        heads = model.get_num_kv_heads(parallel)
        token_bytes = int(2 * layers * heads * model.get_head_size() * model.dtype.itemsize)
        default = min(CACHE_TOKENS * token_bytes, MAX_DEFAULT_CACHE_BYTES)
        if model.original_max_model_len == -1:  # vLLM fits the context to the cache.
            return default
        return max(default, int(1.1 * model.max_model_len * token_bytes))

    def compile_or_warm_up_model(self) -> Any:
        if self.model_config.runner_type == "generate":
            top_k.install(self.model_config.get_vocab_size())
        self._try_the_model()
        set_random_seed(self.model_config.seed)
        freeze_gc_heap()
        return CompilationTimes(language_model=0.0, encoder=0.0)

    def _try_the_model(self) -> None:
        """A model that can't run here must fail now. Under load it would pass for a defect."""
        limits = self.scheduler_config
        try:
            # With more tokens than requests, there is a prefill among the decodes.
            for tokens in (2, limits.max_num_seqs + 1):
                tokens = min(tokens, limits.max_num_batched_tokens)
                self.model_runner._dummy_run(tokens, skip_eplb=True)
        except Exception as error:
            raise kernels.EmulatorLimitError(
                f"it can't run this model with these options ({type(error).__name__}: {error})"
            ) from error

    @naming_limits()
    def load_model(self, **options: Any) -> None:
        super().load_model(**options)

    @naming_limits()
    def initialize_from_config(self, kv_cache_config: Any) -> None:
        super().initialize_from_config(kv_cache_config)

    def execute_model(self, scheduler_output: Any) -> Any:
        requests = self._request_ids = tuple(scheduler_output.num_scheduled_tokens)
        if requests and (released := self._sleep_mode_backend.released):
            raise kernels.IllegalMemoryAccessError(
                f"the model ran while asleep, without its {' and '.join(sorted(released))}"
            )
        with self._step():
            return super().execute_model(scheduler_output)

    def sample_tokens(self, grammar_output: Any) -> Any:
        with self._step():
            return super().sample_tokens(grammar_output)

    @naming_limits()
    def execute_dummy_batch(self) -> None:
        super().execute_dummy_batch()

    @naming_limits()
    def probe_forward(self) -> Any:
        return super().probe_forward()

    @contextmanager
    def _step(self) -> Iterator[None]:
        runner = self.model_runner
        state = runner.req_states if hasattr(runner, "req_states") else runner.input_batch
        with (
            naming_limits(),
            kernels.step(self._request_ids, state.req_id_to_index, kernels.request_state(runner)),
        ):
            yield
