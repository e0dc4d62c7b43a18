"""Starts vLLM by forking a process that has imported it. It runs in vLLM's own Python."""
