"""Translates a kernel from Triton's IR to LLVM's, with a check before each memory access."""
