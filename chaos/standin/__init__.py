"""A platform and worker that let real vLLM serve with no weights and no GPU.

This package runs in vLLM's own Python under the name `vllm_chaos_standin` (see `site/`), so its
imports are relative and none reaches the rest of `chaos`. Only `adapter` imports vLLM.
"""
