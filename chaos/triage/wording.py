"""What vLLM from 0.4 on, and what runs around and in it, print when a server starts or ends."""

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
    "maybe_killed",
    "dump",
    "waiting",
    "progress",
]

_BRACKETS = r"(?:\[[^\]]{0,200}+\] ){0,6}"
# Linux's numbers. SIGKILL and SIGTERM come from outside, so they say nothing of a cause.
CRASH_SIGNALS = {
    "4": ("SIGILL", "Illegal instruction"),
    "6": ("SIGABRT", "Aborted"),
    "7": ("SIGBUS", "Bus error"),
    "8": ("SIGFPE", "Floating.point exception"),
    "11": ("SIGSEGV", "Segmentation fault"),
}
_OOM_KILL = r"(?:Memory cgroup o|O)ut of memory[^:]{0,40}: Kill(?:ed)? process \d+ "
_UNIT = r"[\w@.-]{0,60}vllm[\w@.-]{0,60}: "
# Lines that state a cause: the marker, the cause's type, and a pattern. The cause's message is the
# pattern's group if it has one, and otherwise the line.
LAST_WORDS: tuple[tuple[Marker, str, str], ...] = (
    # As Python, Abseil, UCX, Open MPI, a shell and systemd tell of a signal.
    *(
        (
            "native_crash",
            name,
            rf"Fatal Python error: {words}|\*\*\* {name} received|Caught signal {number} \("
            rf"|Signal: {words} \(|{words} +\(core dumped\)"
            rf"|{_UNIT}Main process exited, code=\w+, status={number}/",
        )
        for number, (name, words) in CRASH_SIGNALS.items()
    ),
    ("native_crash", "SIGSEGV", r"!+ (Segfault encountered)"),
    ("native_crash", "SIGSEGV", r"^Segmentation fault$|(?:VLLM::\S*|vllm)\[\d+\]: segfault at "),
    ("native_crash", "SIGABRT", r"terminate called without an active exception"),
    # The Rust frontend aborts on a panic. Python's extensions, whose paths differ, survive one.
    # vLLM's wheels build its dependencies under /opt/rust.
    (
        "native_crash",
        "SIGABRT",
        r"thread '.{1,60}?' (?:\S+ )?panicked at (?:(?:rust/)?src|/opt/rust)/\S+/src/"
        r"|thread 'vllm-.{1,55}?' (?:\S+ )?panicked at ",
    ),
    ("native_crash", "SIGKILL", rf"{_OOM_KILL}\((?:VLLM::|vllm)"),
    ("native_crash", "SIGKILL", rf"{_UNIT}A process of this unit has been killed by the OOM"),
    ("native_crash", "SIGKILL", r"Reason: +OOMKilled|error: Detected \d+ oom.kill event"),
    ("maybe_killed", "SIGKILL", rf"{_OOM_KILL}\((?:python|pt_main_thread|ray::)"),
    (
        "native_crash",
        "c10::DistBackendError",
        rf"{_BRACKETS}(?:NCCL|HCCL|Process group) watchdog thread terminated with exception: "
        r"(?:\[[^\]]*+\] )*(.*)",
    ),
    (
        "native_crash",
        "c10::DistBackendError",
        rf"{_BRACKETS}(Watchdog caught collective operation timeout.*)",
    ),
    (
        "native_crash",
        "c10::DistBackendError",
        rf"{_BRACKETS}(ProcessGroupNCCL's watchdog got stuck.*)",
    ),
    ("native_crash", "GPUFault", r"Callback: Queue \S+ [Aa]borting with error : (HSA_STATUS.*)"),
    ("native_crash", "LLVMError", r"LLVM ERROR: (.*)"),
    ("native_crash", "GPUFault", r"(?:Memory access fault|HW Exception) by GPU node-\d"),
    ("native_crash", "CUDAError", r"Failed: Cuda error \S+:\d+ |CUDA error \(\S+:\d+\): "),
    (
        "native_crash",
        "CUDAError",
        r"(?:^\S+ \S+ )?block: \[[\d,]+\], thread: \[[\d,]+\] (Assertion .*)",
    ),
    (
        "native_crash",
        "HeapCorruption",
        r"double free or corruption \(|corrupted (?:size vs|double-linked list)"
        r"|free\(\): (?:invalid|double free|corrupted)|malloc\(\): [\w ]{0,40}corrupt",
    ),
    ("already_dead", "TimeoutError", r"TimeoutError\(.(No heartbeat received[^']*)"),
    ("failed_to_start", "ArgumentError", r"(?:vllm(?: serve)?|api_server\.py): error: (.+)"),
    ("failed_to_start", "OSError", r"\[Errno \d+\] error while attempting to bind"),
    ("failed_to_start", "RuntimeError", r"error: invalid value '.*' for ('--args-json.*)"),
    # KServe prints the message without its type.
    ("failed_to_start", "Exception", r"Failed to start model server: (?!Engine (?:core|pro))(.+)"),
)
_STATS = r"(?:[\w ]{1,30}: )?Avg prompt throughput: "
# Each pattern is matched at the start of a message, so that a logged prompt can't fake it.
_WORDING: dict[Marker, tuple[str, ...]] = {
    "launch": (r"vLLM API server version ", r"non-default args: "),
    "engine_init": (r"Initializing an? (?:V[01] )?LLM engine",),
    "ready": (r"Started server process \[", r"OpenAI server is ready to accept requests"),
    "stop_requested": (
        r"\[shutdown\] API server: (?:shutdown triggered|stopping engine|shutting down)",
        r"\[shutdown\] EngineCore: trigger received signal=SIGINT",
        r"Shutting down FastAPI HTTP server",
        r"Gracefully stopping http server",
        r"Received KeyboardInterrupt, shutting down",
        r"[Rr]eceived shutdown signal(?: \(\S+\))?, shutting down",
    ),
    "stop_underway": (r"\[shutdown\] API server: engine client stopped",),
    "closing": (r"Shutting down$",),
    "exited": (r"Finished server process \[",),
    # The traceback that follows is what killed the engine.
    "fatal": (
        r"EngineCore (?:encountered a fatal error|hit an exception)",
        r"Engine background task failed",
    ),
    "failed_to_start": (
        r"(?:EngineCore|WorkerProc) failed to start",
        r"Engine core initialization failed\. See",
        r"Failed to start model server: ",
    ),
    "process_lost": (
        r"(?:Engine core proc|Worker proc|RayWorkerProc) .{0,80}died unexpectedly",
        r"\[shutdown\] MPClient: engine core exited unexpectedly",
        # vLLM itself ends its workers with SIGTERM.
        r"Worker \S+ pid \d+ died, exit code: (?!-15\b|0\b)",
        r"RuntimeError\(.Engine process \(pid \d+\) died",
        r"Exception occurred while running API servers: .{0,80} died (?!with exit code -15)",
        r"\(raylet\) A worker died or was killed",
        r"managed Python headless engine exited unexpectedly",
        r"^Killed$|line \d+: +\d+ Killed  .*vllm",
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
        r"EngineCore encountered an issue\. See",
        r"received ENGINE_CORE_DEAD sentinel|engine core reported fatal failure",
        # Dynamo.
        r"vLLM (?:AsyncLLM health check failed|EngineDeadError): ",
    ),
    "native_crash": (r"terminate called after throwing an instance of ",),
    "native_detail": (r"what\(\): ",),
    "dump": (
        r"(?:Dumping scheduler output for model execution: )?SchedulerOutput\(",
        "Dumping input data",
    ),
    "waiting": (
        r"No available shared memory broadcast block found",
        rf"{_STATS}0\.0 tokens/s, Avg generation throughput: 0\.0 .{{0,80}}"
        r"(?:Running|Waiting|Pending): [1-9]",
    ),
    "progress": (_STATS, r"init engine \(profile"),
}
for _marker, _, _pattern in LAST_WORDS:
    _WORDING[_marker] = (*_WORDING.get(_marker, ()), _pattern)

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
    b"terminate called ",
    b"Fatal Python error",
    b"egfault ",
    b"Segmentation fault",
    b"Caught signal",
    b"Signal: ",
    b"Main process exited",
    b"panicked at",
    b"Killed",
    b"Kill process",
    b"OOM killer",
    b"kill event",
    b"], thread: [",
    b": error: ",
    b"--args-json",
    b"attempting to bind",
    b"Failed to start model",
    b"initialization failed",
    b"encountered an issue",
    b"health check failed",
    b"ENGINE_CORE_DEAD",
    b"reported fatal failure",
    b"ready to accept requests",
    b"memory broadcast block",
    b"Avg prompt throughput",
    b"init engine (",
    b" received at time",
    b"(core dumped)",
    b"Watchdog caught",
    b"watchdog got stuck",
    b"HSA_STATUS",
    b"A worker died",
    b"Dumping input data",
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
