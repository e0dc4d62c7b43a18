"""Chaos and soak testing for vLLM."""

__version__ = "0.1.0"
