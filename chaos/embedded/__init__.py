"""Soaks an engine that is used as a library. Only `engine_host.py` runs in vLLM's Python."""
