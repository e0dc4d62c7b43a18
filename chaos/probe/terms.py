"""What the probe and the tester agree on."""

DIRECTORY_VARIABLE = "CHAOS_PROBE_DIR"
# In the message of every exception and cancellation that the probe causes.
MARK = "injected by the vllm-chaos probe"
LONGEST_LINE = 65_536
# Leaves room for a socket's name within the 104 bytes that every system allows.
LONGEST_DIRECTORY = 70

COVERAGE_VARIABLE = "CHAOS_COVERAGE_FILE"
# The packages whose coverage is measured.
AREAS = {
    "API server": ("vllm.entrypoints", "vllm.renderers", "vllm.sampling_params", "vllm.outputs"),
    "Parsers": ("vllm.parser", "vllm.tool_parsers", "vllm.reasoning"),
    "Engine": ("vllm.v1.engine", "vllm.v1.executor", "vllm.v1.request"),
    "Scheduler and KV cache": ("vllm.v1.core",),
    "Structured output": ("vllm.v1.structured_output",),
    "Model runner and sampler": ("vllm.v1.worker.gpu", "vllm.v1.sample", "vllm.v1.spec_decode"),
    "LoRA": ("vllm.lora",),
    "Pictures": ("vllm.multimodal",),
    "KV connectors": ("vllm.distributed.kv_transfer", "vllm.v1.kv_offload"),
}
