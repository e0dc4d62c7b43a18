"""Runs the GPU model runner of vLLM on a CPU. It is loaded into vLLM."""
