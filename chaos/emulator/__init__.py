"""A platform and worker that run vLLM's GPU model runner and sampler on a CPU.

This package runs in vLLM's own Python under the name `vllm_chaos_emulator` (see `site/`), so its
imports are relative and none reaches the rest of `chaos`. Only `names` is imported by `chaos`.
"""
