"""Lets vLLM use its top-k and top-p kernels of 0.36, which it keeps to the GPUs that it knows."""

import torch


def install(vocabulary: int) -> None:
    from vllm.v1.sample.ops import topk_topp_triton as kernels

    if not hasattr(kernels, "capacity"):  # Earlier releases use theirs on any device.
        return
    kernels._supported_device = lambda: True
    kernels.num_sms = lambda device: 8
    # Its programs wait for each other, and here they run one after another.
    kernels.capacity = lambda *args: 1
    if kernels.is_supported(vocabulary):
        # Compiling takes seconds the first time, which a request should not wait for.
        logits = torch.zeros(1, vocabulary, dtype=torch.float32)
        kernels.apply_top_k_top_p_triton(logits, torch.ones(1), None)
