"""Reads a stack: where in vLLM it ended, and which part of the server it ran in."""

import re
from functools import lru_cache

_FRAME = re.compile(r'File "([^"]+)", line (\d+),? in (\S+)')
# A virtual environment or a checkout may be called vllm too, and other packages have such folders.
_INSTALLED = re.compile(r".*-packages/(?:[^/]+\.egg/)?(vllm/.*)")
_CHECKED_OUT = re.compile(r"(?:.*/)?(vllm/(?!lib/python|bin/|\.?venv/|examples/|tests/).*)")

# Whatever escapes these loops has killed the engine.
_ENGINE_LOOP = re.compile(
    r", in (?:run_engine_core|run_busy_loop|run_engine_loop|run_mp_engine|_log_task_completion"
    r"|_raise_exception_on_finish|(?:_run_)?output_handler"
    r"|_process_engine_step|step_with_batch_queue|engine_step)\b"
)
_WORKER_LOOP = re.compile(
    r", in (?:worker_busy_loop|worker_main|_run_worker_process|execute_method"
    r"|_execute_worker_rpc|process_(?:in|out)put_sockets?)\b"
)
_MODEL_STEP = re.compile(
    r", in (?:execute_model\w*|sample_tokens|start_worker_execution_loop|execute_dummy_batch"
    r"|get_output|_bootstrap_inner)\b"
)
_IN_VLLM = r'vllm/(?:v1/)?(?:worker|executor|engine|entrypoints)/[^"\n]*+", line \d+, in '
_RUNS_MODEL = re.compile(rf"{_IN_VLLM}(?:execute_model|sample_tokens)\b")
_START_UP = re.compile(
    rf"{_IN_VLLM}(?:_init_executor|_?initialize_kv_caches|wait_for_engine_startup|from_engine_args"
    r"|from_vllm_config|create_engine_config|build_async_engine_client\w*|init_app_state"
    r"|setup_server|init_device|load_model|profile_run|determine_available_memory"
    r"|compile_or_warm_up_model|determine_num_available_blocks|initialize_cache)\b"
)
_MAIN = re.compile(
    rf'{_IN_VLLM}run_(?:server\w*|multi_api_server|headless)\b|cli/serve\.py", line \d+, in cmd'
    r"|from vllm\.(?:entrypoints\.cli\.main|scripts) import main"
    r'|vllm/entrypoints/\w+/api_server\.py", line \d+, in <module>'
)
_SERVING = re.compile(r", in (?:serve_http|wait_for_completion_or_failure)\b")
# The engine fails the one call or request, and goes on.
_SURVIVED = re.compile(r", in (?:\w*utility\w*|_handle_client_request|preprocess\w*|\w+_lora)\b")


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


def runs_model(stack: str) -> bool:
    return bool(_RUNS_MODEL.search(stack))


def in_single_call(stack: str) -> bool:
    return bool(_SURVIVED.search(stack))


# A flood of errors repeats a few stacks.
@lru_cache(maxsize=8)
def in_start_up(stack: str) -> bool:
    return bool(_START_UP.search(stack)) or (in_main(stack) and not _SERVING.search(stack))


@lru_cache(maxsize=8)
def in_main(stack: str) -> bool:
    """Whatever gets this far ends the server's process."""
    return bool(_MAIN.search(stack))
