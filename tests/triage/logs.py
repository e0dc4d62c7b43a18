"""Builds logs in the shapes that vLLM writes, and reads them."""

from chaos.triage import Triage

SITE = "/opt/venv/lib/python3.12/site-packages"
CUDA = "RuntimeError: CUDA error: an illegal memory access was encountered"
DEAD = "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue."
CANCELLED = "asyncio.exceptions.CancelledError"
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
ACCESS = 'INFO:     127.0.0.1:50648 - "POST /v1/chat/completions HTTP/1.1" 200 OK\n'
READY = "INFO:     Started server process [1]\n"
CLOSED = "INFO:     Shutting down\nINFO:     Finished server process [1]\n"

ENGINE = ("vllm/v1/engine/core.py:run_engine_core", "vllm/v1/engine/core.py:step")
MODEL = ("vllm/v1/worker/gpu_model_runner.py:execute_model", "torch/cuda/streams.py:synchronize")
WORKER = ("vllm/v1/executor/multiproc_executor.py:worker_busy_loop",)
HANDLER = ("vllm/v1/engine/async_llm.py:output_handler",)
REQUEST = ("uvicorn/protocols/http/h11_impl.py:run_asgi", "vllm/entrypoints/serving.py:create")


def traceback(exception, frames=REQUEST, line=12):
    text = "Traceback (most recent call last):\n"
    for frame in frames:
        path, function = frame.split(":")
        text += f'  File "{SITE}/{path}", line {line}, in {function}\n'
        text += "    result = call(argument)\n             ^^^^^^^^^^^^^^\n"
    return f"{text}{exception}\n"


def group(*members):
    """An exception group as Python prints it. Members may be groups too."""
    head = traceback(f"ExceptionGroup: unhandled errors in a TaskGroup ({len(members)} sub)")
    text = "  + Exception Group " + head.replace("\n", "\n  | ").removesuffix("  | ")
    for number, member in enumerate(members, 1):
        text += f"  {'+-' if number == 1 else '  '}+---------------- {number} ----------------\n"
        nested = member.startswith("  + ")
        text += (
            prefixed("  ", member.replace("+", "|", 1)) if nested else prefixed("    | ", member)
        )
    return text + "    +------------------------------------\n"


def prefixed(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def logged(text, process="APIServer pid=1", level="ERROR", where="core.py:720", time="10:00:00"):
    tag = f"({process}) " if process else ""
    return prefixed(f"{tag}{level} 11-02 {time} [{where}] ", text)


def engine_crash(exception=CUDA, frames=MODEL, time="10:00:00", pid=2):
    text = "EngineCore encountered a fatal error.\n" + traceback(exception, ENGINE + frames)
    return logged(text, f"EngineCore pid={pid}", time=time)


def worker_failure(exception=CUDA, frames=MODEL, time="10:00:00", rank=0):
    text = "WorkerProc hit an exception.\n" + traceback(exception, WORKER + frames)
    where = "multiproc_executor.py:671"
    return logged(text, f"Worker_TP{rank} pid={10 + rank}", where=where, time=time)


def handler_failure(time="10:00:00"):
    text = "AsyncLLM output_handler failed.\n" + traceback(DEAD, HANDLER)
    return logged(text, where="async_llm.py:485", time=time)


def request_failure(body):
    return "ERROR:    Exception in ASGI application\n" + body


DUMP = logged(
    "Dumping scheduler output for model execution: SchedulerOutput(scheduled_new_reqs="
    "[NewRequestData(req_id=cmpl-a1,prompt_token_ids_len=5)], scheduled_cached_reqs="
    "CachedRequestData(req_ids=['cmpl-b2']), num_scheduled_tokens={cmpl-a1: 5, cmpl-b2: 1}, "
    "finished_req_ids=['cmpl-done'])",
    "EngineCore pid=2",
    where="dump_input.py:93",
)
SIGTERM = logged("[shutdown] API server: shutdown triggered", level="INFO", where="launcher.py:9")
KILLED = logged("Engine core proc EngineCore_0 died unexpectedly, shutting down client.")
DEATH = DUMP + engine_crash() + handler_failure() + request_failure(traceback(DEAD)) + CLOSED


def read(log):
    triage = Triage()
    return triage.feed(log.encode() if isinstance(log, str) else log, 0) + triage.close()


def kinds(log):
    return [incident.kind for incident in read(log)]


def only(log):
    (incident,) = read(log)
    return incident
