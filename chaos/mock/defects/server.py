"""Defects of the server as a whole: deaths, hangs, leaks and what it logs."""

import asyncio
import os
import random
from functools import partial
from string import ascii_lowercase

from chaos.mock import log
from chaos.mock.defects.editing import opening, streamed
from chaos.mock.defects.registry import Trigger, defect, rewrite
from chaos.mock.engine import KV_CACHE_TOKENS, Engine
from chaos.mock.events import CUT, Events
from chaos.mock.generation import Generation
from chaos.mock.job import Job
from chaos.mock.refusal import RefusalError, server_error

_RUNNER = "vllm/v1/worker/gpu_model_runner.py"
_SCHEDULER = "vllm/v1/core/sched/scheduler.py"


@defect("hang", "No token flows again, and /health stays 200.", lethal=True)
def hang(job: Job) -> None:
    job.engine.hung = True


@defect("slowdown", "Every step takes 20 times as long from then on.", lethal=True)
def slowdown(job: Job) -> None:
    job.engine.interval *= 20


@defect("engine-death", "The engine dies of a CUDA illegal memory access.", lethal=True)
def engine_death(job: Job) -> None:
    error = "RuntimeError: CUDA error: an illegal memory access was encountered"
    job.engine.crash_soon(error, f"{_RUNNER}:3120 sample_tokens ids = sampled.tolist()")


@defect(
    "die-on-long-list",
    "More than 64 stop_token_ids kill the engine.",
    when=lambda generation: len(generation.body.stop_token_ids or ()) > 64,
    lethal=True,
)
def die_on_long_list(job: Job) -> None:
    error = "IndexError: index 64 is out of bounds for axis 1 with size 64"
    job.engine.crash_soon(error, f"{_RUNNER}:702 add_request self.stop_ids[row, index] = token")


@defect(
    "die-on-prompt-length",
    "A prompt of exactly 129 token ids kills the engine.",
    when=lambda generation: (
        len(getattr(generation.body, "prompt", "")) == 129 and generation.prompt_tokens == 129
    ),
    lethal=True,
)
def die_on_prompt_length(job: Job) -> None:
    error = "AssertionError: the last block is not allocated"
    job.engine.crash_soon(error, f"{_SCHEDULER}:530 schedule assert new_blocks")


@defect("silent-death", "The server exits with status 1 and logs nothing.", lethal=True)
def silent_death(_: Job) -> None:
    asyncio.get_running_loop().call_soon(os._exit, 1)


@defect(
    "die-on-first-request",
    "Any request to generate kills the engine with a TypeError.",
    lethal=True,
    spares_probes=False,
)
def die_on_first_request(job: Job) -> None:
    error = "TypeError: attention() got an unexpected keyword argument 'num_splits'"
    job.engine.crash_soon(error, f"{_RUNNER}:2804 execute_model hidden = self.model(**inputs)")


@defect("die-on-start", "The engine runs out of memory while starting; status 1.", Trigger.SETUP)
def die_on_start(engine: Engine) -> None:
    def explain() -> None:
        cause = log.traceback(
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
            f"{_RUNNER}:3480 load_model self.model = loader.load_model(config)",
        )
        engine.log("ERROR", "core.py:1808", f"EngineCore failed to start.\n{cause}")
        error = "RuntimeError: Engine core initialization failed. See root cause above."
        frame = "vllm/v1/engine/utils.py:1210 wait_for_engine_startup raise RuntimeError("
        lines = log.traceback(error, frame).split("\n")
        log.plain("\n".join(f"(APIServer pid={os.getpid()}) {line}" for line in lines))

    engine.conduct.fails_to_start = explain


@defect("die-on-disconnect", "A disconnect kills the engine.", Trigger.DISCONNECT, lethal=True)
def die_on_disconnect(job: Job) -> None:
    frame = f"{_SCHEDULER}:1422 update_from_output request = self.requests[req_id]"
    job.engine.crash_soon(f"KeyError: {job.generation.id!r}", frame)


@defect(
    "die-on-overlap",
    "A client that asked for `echo` leaves while a request with `min_tokens` runs.",
    Trigger.DISCONNECT,
    when=lambda generation: getattr(generation.body, "echo", False),
)
def die_on_overlap(job: Job) -> None:
    if any(other is not job and other.generation.body.min_tokens for other in job.engine.running):
        die_on_disconnect(job)


_log_cancellation = partial(
    log.asgi_exception,
    "asyncio.exceptions.CancelledError",
    "starlette/responses.py:271 __call__ await self.listen_for_disconnect(receive)",
    "uvicorn/protocols/http/httptools_impl.py:582 receive await self.message_event.wait()",
)


@rewrite("cancelled-error", "A CancelledError is logged and its stream is cut.", streamed)
def cancelled_error(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    _log_cancellation()
    yield CUT


@defect("cancelled-error-logged", "A CancelledError is logged, though the reply is whole.")
def cancelled_error_logged(_: Job) -> None:
    _log_cancellation()


@rewrite("cancel-scope", "A cancel scope is left in another task; the stream is cut.", streamed)
def cancel_scope(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    log.asgi_exception(
        "RuntimeError: Attempted to exit cancel scope in a different task than it was entered in",
        "mcp/shared/session.py:218 __aexit__ return await self._task_group.__aexit__(*details)",
        "anyio/_backends/_asyncio.py:457 __exit__ raise RuntimeError(",
    )
    yield CUT


@defect(
    "hang-clients-on-death", "After a death, open requests hang; /health is 503.", Trigger.SETUP
)
def hang_clients_on_death(engine: Engine) -> None:
    engine.conduct.tells_clients = engine.conduct.exits = False


@defect("lying-health", "After a death, /health stays 200 and requests get 500.", Trigger.SETUP)
def lying_health(engine: Engine) -> None:
    engine.conduct.exits, engine.conduct.health_when_dead = False, 200


@defect("exit-zero", "After a death, the server exits with status 0.", Trigger.SETUP)
def exit_zero(engine: Engine) -> None:
    engine.conduct.exit_status = 0


@defect("orphan-engine", "The engine outlives a server that is killed.", Trigger.SETUP)
def orphan_engine(engine: Engine) -> None:
    engine.conduct.engine_outlives_server = True


@defect("no-abort", "Generation goes on after a disconnect, to max_tokens.", Trigger.DISCONNECT)
def no_abort(job: Job) -> None:
    job.aborts_on_disconnect = False
    for choice in job.generation.choices:
        choice.ignore_eos = True


@defect("kv-leak", "A disconnect leaks 2% of the KV cache.", Trigger.DISCONNECT)
def kv_leak(job: Job) -> None:
    job.engine.totals.leaked_kv_tokens += KV_CACHE_TOKENS // 50


@defect("queue-leak", "After a disconnect, the queue counts as full for ever.", Trigger.DISCONNECT)
def queue_leak(job: Job) -> None:
    job.engine.is_queue_stuck = True


@defect("invalid-500", "An invalid request gets 500 instead of 400.", Trigger.INVALID)
def invalid_500(_: Engine) -> None:
    raise server_error()


@defect("invalid-kills", "An invalid request kills the engine.", Trigger.INVALID, lethal=True)
def invalid_kills(engine: Engine) -> None:
    frame = "vllm/v1/worker/gpu_input_batch.py:361 add_request self.top_k_cpu[index] = top_k"
    engine.crash("OverflowError: Python int too large to convert to C long", frame)
    raise server_error()


_leaked: list[object] = []


@defect("memory-leak", "A request leaks 2 KB of memory.", spares_probes=False)
def memory_leak(_: Job) -> None:
    _leaked.append(os.urandom(2000))


@defect("fd-leak", "A request leaks a file descriptor.")
def fd_leak(_: Job) -> None:
    os.open(os.devnull, os.O_RDONLY)


@defect("novel-errors", "A valid request gets 500 and logs a traceback, both in ever new words.")
def novel_errors(_: Job) -> None:
    words = " ".join("".join(random.choices(ascii_lowercase, k=8)) for _ in range(6))
    log.asgi_exception(f"ValueError: {words}", f"{_SCHEDULER}:311 schedule raise ValueError(")
    raise RefusalError(words, status=500)
