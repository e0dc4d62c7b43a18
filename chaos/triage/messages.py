"""Causes and request ids that come in plain messages, outside any traceback."""

import re

from chaos.triage.incidents import RootCause
from chaos.triage.known import root_cause
from chaos.triage.tracebacks import LONGEST_MESSAGE

MOST_REQUEST_IDS = 256

_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Segfault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instr": "SIGILL",
    "Floating": "SIGFPE",
}
_THROWN = re.compile(r"terminate called after throwing an instance of '([^']{1,100})'")
_WATCHDOG = re.compile(r"terminated with exception: (?:\[[^\]]*+\] )*(.*)|(Watchdog caught .*)")
_LAST_WORDS = {
    "GPUFault": re.compile(r"Memory access fault by GPU|HW Exception by GPU"),
    "CUDAError": re.compile(r"Failed: Cuda error |CUDA error \("),
    "HeapCorruption": re.compile(r"double free |corrupted |(?:free|malloc)\(\): "),
}
# Linux's numbers. SIGKILL and SIGTERM come from outside, so they say nothing of a cause.
_CRASH_SIGNALS = {"4": "SIGILL", "6": "SIGABRT", "7": "SIGBUS", "8": "SIGFPE", "11": "SIGSEGV"}
_EXIT_CODE = re.compile(r"exit code: -(\d+)")
_NO_HEARTBEAT = re.compile(r"TimeoutError\('(No heartbeat[^']*)")
_REQUEST_IDS = re.compile(
    r"\breq_id=(?P<one>[^,)]+)|\breq_ids=\[(?P<list>[^\]]*+)"
    r"|\bnum_scheduled_tokens=\{(?P<counts>[^}]*+)"
)


def cause_in(message: str) -> RootCause | None:
    """The cause that a death marker states itself, as native crashes do."""
    message = message[:LONGEST_MESSAGE]
    if thrown := _THROWN.match(message):
        return root_cause(thrown[1], "")
    if watchdog := _WATCHDOG.search(message):
        return root_cause("c10::DistBackendError", watchdog[1] or watchdog[2] or "")
    if silent := _NO_HEARTBEAT.match(message):
        return root_cause("TimeoutError", silent[1])
    if message.startswith("LLVM ERROR: "):
        return root_cause("LLVMError", message.partition(": ")[2])
    for name, last_words in _LAST_WORDS.items():
        if last_words.match(message):
            return root_cause(name, message)
    if (code := _EXIT_CODE.search(message)) and code[1] in _CRASH_SIGNALS:
        return root_cause(_CRASH_SIGNALS[code[1]], message)
    if named := re.match(r"\*\*\* (SIG[A-Z]+)", message):
        return root_cause(named[1], message)
    for words, name in _SIGNALS.items():
        if words in message[:40]:
            return root_cause(name, message.strip("! "))
    return None


def cause_of_exit(status: int) -> RootCause | None:
    """`status` is negative for a signal."""
    name = _CRASH_SIGNALS.get(str(-status))
    return root_cause(name, "The server's process ended on this signal.") if name else None


def with_detail(thrown: RootCause, message: str) -> RootCause:
    """Adds the `what():` line that follows an uncaught C++ exception."""
    return root_cause(thrown.type, message.partition(":")[2].strip()[:LONGEST_MESSAGE])


def request_ids(dump: str) -> tuple[str, ...]:
    """The requests of the step that failed, from vLLM's dump of its scheduler output."""
    ids: dict[str, None] = {}
    for found in _REQUEST_IDS.finditer(dump):
        for item in found[found.lastgroup or 0].split(", "):
            name = item.rpartition(": ")[0] if found.lastgroup == "counts" else item
            if name := name.strip("'\" ")[:200]:
                ids[name] = None
    return tuple(ids)[:MOST_REQUEST_IDS]
