"""Log lines and tracebacks laid out as vLLM's and uvicorn's are."""

import os
import time
from contextlib import suppress

ENGINE_DEAD = (
    "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue. "
    "See stack trace (above) for the root cause."
)


def plain(text: str) -> None:
    # Unbuffered, so a sudden death loses nothing; a reader that left must not stop the server.
    with suppress(OSError):
        os.write(1, f"{text}\n".encode(errors="replace"))


def uvicorn(level: str, text: str) -> None:
    plain(f"{level + ':':<10}{text}")


def vllm(process: str, pid: int, level: str, source: str, text: str) -> None:
    prefix = f"({process} pid={pid}) {level} {time.strftime('%m-%d %H:%M:%S')} [{source}] "
    plain("\n".join(prefix + line for line in text.split("\n")))


def api(level: str, source: str, text: str) -> None:
    vllm("APIServer", os.getpid(), level, source, text)


def traceback(error: str, *frames: str) -> str:
    """Each frame is `FILE:LINE FUNCTION CODE`."""
    lines = ["Traceback (most recent call last):"]
    for frame in frames:
        place, function, code = frame.split(" ", 2)
        file, line = place.split(":")
        lines += [f'  File "/mock/site-packages/{file}", line {line}, in {function}', f"    {code}"]
    return "\n".join([*lines, error])


def asgi_exception(error: str, *frames: str) -> None:
    outermost = "uvicorn/protocols/http/httptools_impl.py:437 run_asgi result = await app("
    uvicorn("ERROR", "Exception in ASGI application\n" + traceback(error, outermost, *frames))


def output_handler_failed() -> None:
    trace = traceback(
        ENGINE_DEAD,
        "vllm/v1/engine/async_llm.py:907 output_handler outputs = await core.get_output_async()",
        "vllm/v1/engine/core_client.py:1320 get_output_async raise self._format_exception(outputs)",
    )
    api("ERROR", "async_llm.py:975", f"AsyncLLM output_handler failed.\n{trace}")
