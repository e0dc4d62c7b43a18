"""What vLLM, uvicorn and native code print when a server starts, stops or dies, from 0.4 on."""

import re
from typing import Literal, cast

Marker = Literal[
    "launch",
    "engine_init",
    "ready",
    "stop_requested",
    "stop_underway",
    "closing",
    "exited",
    "fatal",
    "failed_to_start",
    "process_lost",
    "already_dead",
    "native_crash",
    "native_detail",
    "dump",
]

_BRACKETS = r"(?:\[[^\]]{0,200}+\] ){0,6}"
# Each pattern is matched at the start of a message, so that a logged prompt can't fake it.
_WORDING: dict[Marker, tuple[str, ...]] = {
    "launch": (r"vLLM API server version ", r"non-default args: "),
    "engine_init": (r"Initializing an? (?:V[01] )?LLM engine",),
    "ready": (r"Started server process \[",),
    "stop_requested": (
        r"\[shutdown\] API server: (?:shutdown triggered|stopping engine|shutting down)",
        r"\[shutdown\] EngineCore: trigger received signal=SIGINT",
        r"Shutting down FastAPI HTTP server",
        r"Gracefully stopping http server",
        r"Received KeyboardInterrupt, shutting down",
    ),
    "stop_underway": (r"\[shutdown\] API server: engine client stopped",),
    "closing": (r"Shutting down$",),
    "exited": (r"Finished server process \[",),
    # The traceback that follows is what killed the engine.
    "fatal": (
        r"EngineCore (?:encountered a fatal error|hit an exception)",
        r"Engine background task failed",
    ),
    "failed_to_start": (r"EngineCore failed to start", r"WorkerProc failed to start"),
    "process_lost": (
        r"(?:Engine core proc|Worker proc|RayWorkerProc) .{0,80}died unexpectedly",
        r"\[shutdown\] MPClient: engine core exited unexpectedly",
        # vLLM itself ends its workers with SIGTERM.
        r"Worker \S+ pid \d+ died, exit code: (?!-15\b|0\b)",
        r"RuntimeError\(.Engine process \(pid \d+\) died",
    ),
    "already_dead": (
        r"(?:Async|MQ)LLMEngine (?:is already dead|has failed), terminating server",
        r"AsyncLLM output_handler failed",
        r"EngineCore output handler hit an error",
        r"(?:\w+ got|Got) fatal signal from worker processes",
        r"Engine iteration timed out",
        r"TimeoutError\(.No heartbeat received",
        r"RuntimeError\(.Engine loop has died",
        r"Request \S+ failed \(engine dead\)",
    ),
    "native_crash": (
        r"terminate called after throwing an instance of ",
        r"Fatal Python error: (?:Segmentation fault|Aborted|Bus error|Illegal instr|Floating)",
        r"!+ Segfault encountered",
        r"\*\*\* SIG(?:SEGV|ABRT|BUS|ILL|FPE) received",
        r"(?:Segmentation fault|Bus error|Illegal instruction|Aborted) +\(core dumped\)",
        rf"{_BRACKETS}(?:NCCL|Process group) watchdog thread terminated with exception: ",
        rf"{_BRACKETS}Watchdog caught collective operation timeout",
        r"LLVM ERROR: ",
        # ROCm, vLLM's all-reduce, FlashAttention and glibc end the process with one line.
        r"(?:Memory access fault|HW Exception) by GPU node-\d",
        r"Failed: Cuda error \S+:\d+ ",
        r"CUDA error \(\S+:\d+\): ",
        r"double free or corruption \(|corrupted (?:size vs|double-linked list)",
        r"free\(\): (?:invalid|double free|corrupted)|malloc\(\): [\w ]{0,40}corrupt",
    ),
    "native_detail": (r"what\(\): ",),
    "dump": (r"(?:Dumping scheduler output for model execution: )?SchedulerOutput\(",),
}

# Outside a traceback, a line is parsed only if it holds one of these or an exception's name.
NEEDLES = (
    b"most recent call last",
    b'", line ',
    b"xception",
    b"----------------",
    b"eyboardInterrupt",
    b"vLLM API server version",
    b"non-default args",
    b"LLM engine",
    b" server process",
    b"] API server: ",
    b"hutting down",
    b"signal=SIGINT",
    b"stopping http server",
    b"encountered a fatal error",
    b"EngineCore output handler",
    b"output_handler failed",
    b"background task failed",
    b" failed to start",
    b"failed (engine dead)",
    b" unexpectedly",
    b"died, exit code",
    b"iteration timed out",
    b"terminate called after",
    b"Fatal Python error",
    b"Segfault encountered",
    b" received at time",
    b"(core dumped)",
    b"Watchdog caught",
    b"LLVM ERROR",
    b"fault by GPU",
    b"Failed: Cuda error",
    b"CUDA error (",
    b"corrupt",
    b"free(): invalid",
    b"free(): double",
    b"what(): ",
    b"SchedulerOutput(",
    # journald's JSON hides coloured text in a list of numbers.
    b'MESSAGE":[',
    b'MESSAGE": [',
)

_ANY = "|".join(f"(?P<{name}>{'|'.join(forms)})" for name, forms in _WORDING.items())
_AT_START = re.compile(rf"\s*(?:{_ANY})")
_AFTER_A_TAG = re.compile(rf"""[^'"`]{{0,160}}?[ \t\]:|>](?:{_ANY})""")
_QUOTING = re.compile(r"(?:Error|Exception)\S*: |[Pp]rompt|Received request")


def find_marker(text: str, *, header_known: bool) -> tuple[Marker, str] | None:
    """The marker that a message is, and the message from there on."""
    found = _AT_START.match(text)
    if not found and not header_known:
        found = _AFTER_A_TAG.match(text)
        if found and _QUOTING.search(text, 0, found.start(found.lastgroup or 0)):
            return None
    if not found or not found.lastgroup:
        return None
    return cast(Marker, found.lastgroup), text[found.start(found.lastgroup) :]
