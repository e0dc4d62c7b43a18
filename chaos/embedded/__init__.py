"""Soaks an engine that is used as a library. Only `driver.py` runs in vLLM's Python."""
