"""Reads a stack: where in vLLM it ended, and which part of the server it ran in."""

import re

_FRAME = re.compile(r'File "([^"]+)", line (\d+), in (\S+)')
# A virtual environment or a checkout may be called vllm too, and other packages have such folders.
_INSTALLED = re.compile(r".*-packages/(?:[^/]+\.egg/)?(vllm/.*)")
_CHECKED_OUT = re.compile(r"(?:.*/)?(vllm/(?!lib/python|bin/|\.?venv/|examples/|tests/).*)")

# Whatever escapes these loops has killed the engine.
_ENGINE_LOOP = re.compile(
    r", in (?:run_engine_core|run_busy_loop|run_engine_loop|run_mp_engine|_log_task_completion"
    r"|_raise_exception_on_finish|(?:_run_)?output_handler)\b"
)
_WORKER_LOOP = re.compile(
    r", in (?:worker_busy_loop|worker_main|_run_worker_process|execute_method"
    r"|_execute_worker_rpc|process_(?:in|out)put_sockets?)\b"
)
_MODEL_STEP = re.compile(
    r", in (?:execute_model\w*|sample_tokens|start_worker_execution_loop|execute_dummy_batch"
    r"|get_output|_bootstrap_inner)\b"
)
_START_UP = re.compile(
    r", in (?:_init_executor|_initialize_kv_caches|wait_for_engine_startup|from_engine_args"
    r"|from_vllm_config)\b"
)


def innermost_vllm_frame(stack: str) -> str | None:
    end = len(stack)
    while (start := stack.rfind('File "', 0, end)) >= 0:
        end = start
        frame = _FRAME.match(stack, start)
        if not frame or "vllm" not in frame[1]:
            continue
        path = frame[1][-400:].replace("\\", "/")
        inside = (_INSTALLED if "-packages/" in path else _CHECKED_OUT).match(path)
        if inside:
            return f"{inside[1]}:{frame[2][:9]} in {frame[3][:100]}"
    return None


def in_engine_loop(stack: str) -> bool:
    for found in _ENGINE_LOOP.finditer(stack):
        if "vllm" in stack[stack.rfind("\n", 0, found.start()) + 1 : found.start()]:
            return True
    return False


def in_worker(stack: str) -> bool:
    """A worker's loop logs an exception and goes on, so the engine may outlive it."""
    return bool(_WORKER_LOOP.search(stack))


def in_model_step(stack: str) -> bool:
    """The engine can't go on without a step's result, or without one of its own threads."""
    return bool(_MODEL_STEP.search(stack))


def in_start_up(stack: str) -> bool:
    return bool(_START_UP.search(stack))
