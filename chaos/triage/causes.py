"""Finds the root cause of a traceback beneath its wrappers, and says what it means."""

import re
from collections.abc import Sequence
from itertools import dropwhile
from typing import Literal

from msgspec import Struct

from chaos.triage import frames
from chaos.triage.incidents import IncidentKind, RootCause
from chaos.triage.known import is_symptom, root_cause
from chaos.triage.messages import cause_in
from chaos.triage.tracebacks import OpenTraceback, Raised

_DEAD_TYPES = {"EngineDeadError", "AsyncEngineDeadError", "MQEngineDeadError"}
_DEAD_MESSAGE = re.compile(
    r"Engine loop has died|Engine process \(pid \d+\) died"
    r"|Engine core process \S+ died unexpectedly|Process EngineCore\w* \(PID: \d+\) died"
    r"|Process \S+ \(PID: \d+\) died with exit code (?!-15)"
    r"|a python exception was caught.{0,80}EngineDeadError"
)
_NEVER_STARTED = re.compile(
    r"Engine core initialization failed|Engine process failed to start"
    r"|WorkerProc (?:initialization failed|failed to start)"
)
_GROUPS = {"ExceptionGroup", "BaseExceptionGroup"}
_WRAPPERS = {"CancelledError", "EngineGenerateError", "RayTaskError", "_RemoteTraceback", *_GROUPS}
_EXITS = {"KeyboardInterrupt", "SystemExit"}
# Code raises and catches these when all is well.
_CONTROL_FLOW = {
    *("GeneratorExit", "StopIteration", "StopAsyncIteration"),
    *("WouldBlock", "EndOfStream", "Empty", "QueueEmpty", "Again"),
}
# No engine outlives these, so they tell enough where an excerpt has lost their frames.
_NOT_OUTLIVED = re.compile(
    r"(?:CUDA|HIP) (?:error|out of memory)|The actor died|RPC call to (?:execute_model|sample_tok)"
    r"|\d+ validation errors? for (?:Model|Vllm|Parallel|Speculative|Scheduler|Cache)Config"
    r"|Free memory on device|No available memory for the cache"
    r"|.*larger than the (?:available KV cache|maximum number of tokens that can be stored)"
)
_QUOTED_CAUSE = re.compile(r"original error: (\w+)\((.*?)\)?\.?$", re.DOTALL)

TraceRole = Literal[
    "fatal",  # The engine is dead.
    "exit_on_error",  # The server could not start, or its main function failed.
    "worker_step",  # A worker failed in a step, which a death usually follows.
    "worker_call",  # A worker failed in some other call.
    "interrupt",
    "exit",
    "other",
]


class Reading(Struct):
    """What one traceback says."""

    role: TraceRole
    cause: RootCause | None
    kind: IncidentKind = "exception"  # What it is, unless it is part of a death.
    cancelled_as_context: bool = False
    starting: bool = False
    note: str | None = None


def read_trace(trace: OpenTraceback) -> Reading:
    chain = trace.chain
    if not chain:
        fatal = trace.announced_fatal or frames.in_engine_loop(trace.stack)
        note = "The traceback is cut off before its exception."
        role = "fatal" if fatal else _role(trace, trace.stack)
        return Reading(role, None, starting=frames.in_start_up(trace.stack), note=note)
    if chain[-1].type in _EXITS:
        # vLLM raises KeyboardInterrupt with a message to end its own processes.
        by_user = chain[-1].type == "KeyboardInterrupt" and not chain[-1].message
        return Reading("interrupt" if by_user else "exit", None)
    death = None if trace.warning else _death(chain, trace.announced_fatal)
    return death or _failure(trace)


def _death(chain: list[Raised], announced: bool) -> Reading | None:
    # What was merely being handled when a request met the dead engine is not the death's cause.
    fatal, reach = announced, len(chain) if announced else 0
    for index, raised in enumerate(chain):
        if _says_dead(raised):
            fatal = True
            reach = max(reach, index) if raised.link == "cause" else reach
        elif not _is_wrapper(raised) and frames.in_engine_loop(raised.stack):
            fatal, reach = True, max(reach, index + 1)
        elif raised.type == "RayTaskError" and frames.in_engine_loop(raised.stack):
            fatal, reach = True, len(chain)
    if not fatal:
        return None
    starting = any(
        _NEVER_STARTED.match(raised.message) or frames.in_start_up(raised.stack) for raised in chain
    )
    return Reading("fatal", _root(chain[:reach]) or _quoted_cause(chain), starting=starting)


def _failure(trace: OpenTraceback) -> Reading:
    chain = trace.chain
    for raised in chain:
        if "cancel scope" in raised.message and _cause(raised).known == "cancel-scope":
            return Reading("other", _cause(raised, chain), "cancel_scope", _any_cancelled(chain))
    cause = _root(chain)
    last = chain[-1]
    cancelled = _any_cancelled(chain)
    if cause is None and last.type in _GROUPS:
        note = "The exception group's member, which is the real cause, is not printed."
        return Reading("other", None, "cancelled_error" if cancelled else "exception", note=note)
    if last.type == "CancelledError" and (cause is None or last.link != "member"):
        real = cause if cause and cause.type not in _CONTROL_FLOW else None
        return Reading("other", real or _cause(last), "cancelled_error")
    starting = frames.in_start_up(last.stack)
    role = _role(trace, last.stack)
    return Reading(role, cause or _cause(last), "exception", cancelled, starting)


def _role(trace: OpenTraceback, stack: str) -> TraceRole:
    if frames.in_worker(stack):
        is_vital = frames.in_model_step(stack) or frames.in_start_up(stack)
        return "worker_step" if is_vital or not trace.chain else "worker_call"
    if trace.warning or frames.in_single_call(stack):
        return "other"
    # A whole stack starts at the frame that caught the exception, and that one may go on.
    left = stack.partition("\n")[2] if trace.headed else stack
    if frames.in_start_up(left) or frames.in_main(left):
        return "exit_on_error"
    # An excerpt may start below the frames that would tell.
    logger, process = trace.writer.logger.rpartition("/")[2], trace.writer.process
    unlogged = not logger and stack and ("EngineCore" in process or "Worker" in process)
    in_engine = not trace.headed and (unlogged or logger.startswith(("core.py", "multiproc_")))
    is_grave = trace.lost_its_head and any(_NOT_OUTLIVED.match(one.message) for one in trace.chain)
    return "worker_step" if in_engine or is_grave or frames.runs_model(stack) else "other"


def _root(chain: list[Raised]) -> RootCause | None:
    """The earliest real exception, unless a later one is known to say more."""
    real = [raised for raised in chain if not _is_wrapper(raised)]
    telling = [raised for raised in real if raised.type not in _CONTROL_FLOW]
    if not telling:
        return _cause(real[-1]) if real and real[-1] is chain[-1] else None
    causes = [_cause(raised, chain) for raised in telling]
    if limit := next((cause for cause in causes if cause.is_emulator_limit), None):
        return limit  # It is raised from an error that would mean something else on a GPU.
    first = causes[0]
    if not first.known or first.known == "engine-step-timeout":
        return next((cause for cause in causes[1:] if cause.known), first)
    return next((cause for cause in causes if cause.known and not is_symptom(cause)), first)


def _quoted_cause(chain: list[Raised]) -> RootCause | None:
    """The exception that another process raised, or how that process ended."""
    for raised in chain:
        if _says_dead(raised) and (quoted := _QUOTED_CAUSE.search(raised.message)):
            inner = Raised(quoted[1], quoted[2], "", "none")
            if inner.type != "KeyError":
                inner.message = inner.message.strip("'\"")
            if not _is_wrapper(inner):
                return _cause(inner)
        if _says_dead(raised) and (signal := cause_in(raised.message)):
            return signal
        if _cause(raised).known == "frontend-exited":
            return _cause(raised)
    return None


def _cause(raised: Raised, chain: Sequence[Raised] = ()) -> RootCause:
    """An exception that a library caught has no vLLM frame, but what replaced it does."""
    later = dropwhile(lambda other: other is not raised, chain)
    found = (frames.innermost_vllm_frame(one.stack) for one in (raised, *later))
    frame = next(filter(None, found), None)
    return root_cause(raised.type, raised.message.strip(), frame)


def _says_dead(raised: Raised) -> bool:
    return raised.type in _DEAD_TYPES or bool(
        _DEAD_MESSAGE.match(raised.message) or _NEVER_STARTED.match(raised.message)
    )


def _is_wrapper(raised: Raised) -> bool:
    return raised.type in _WRAPPERS or raised.type in _EXITS or _says_dead(raised)


def _any_cancelled(chain: list[Raised]) -> bool:
    return any(raised.type == "CancelledError" for raised in chain)
