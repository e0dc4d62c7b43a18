"""With this folder on PYTHONPATH, vLLM 0.5.4 and 0.4.2 get the stand-in as their GPU executor.

They have no plugins. A hook on an import reaches the server and the threads driver alike.
"""

from vllm_chaos_probe.imports import when_imported


def swap_executor(module):
    from standin_executor import StandinExecutor

    module.GPUExecutorAsync = StandinExecutor


when_imported("vllm.executor.gpu_executor", swap_executor)
