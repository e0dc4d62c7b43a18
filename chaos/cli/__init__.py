"""The `vllm-chaos` command."""
