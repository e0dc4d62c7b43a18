"""Runs Triton kernels on CPU tensors, and checks each of their memory accesses."""

from .steps import step

__all__ = ["install", "step"]


def install() -> None:
    """Makes every Triton launch in this process run on the CPU."""
    from . import hooks, interpreter

    interpreter.install()
    hooks.install()
