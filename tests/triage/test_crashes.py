"""Deaths that leave no Python traceback."""

import pytest

from chaos.triage.crash import MAX_FRAMES
from tests.checks.story import Story
from tests.triage.logs import (
    ACCESS,
    CLOSED,
    KILLED,
    SITE,
    engine_crash,
    handler_failure,
    kinds,
    logged,
    only,
    prefixed,
    read,
    traceback,
)
from tests.triage.test_reader import live

WORKER_LOST = logged("Worker proc VllmWorker-1 died unexpectedly, shutting down executor.")
CANCELLED_READ = engine_crash("RuntimeError: cancelled", ()) + handler_failure()
OOM = "Memory cgroup out of memory: Killed process 7 ({}) total-vm:9kB"
ASSERTION = "/k/{}.py:3: unknown: block: [0,0,0], thread: [{},0,0] Assertion `i < n` failed.\n"
PANIC = "thread 'tokio-runtime-worker' (9) panicked at src/text/src/decode.rs:4:1:\nno token\n"
LAST_LINES = {
    "[E1 P.cpp:6] [Rank 0] Watchdog caught collective operation timeout: x": "nccl-timeout",
    "[gpu-1:7   :0:9] Caught signal 11 (Segmentation fault: address not mapped)": "segfault",
    "[gpu-1:7] Signal: Bus error (7)": "segfault",
    "run.sh: line 3:  7 Floating point exception (core dumped) vllm serve": "segfault",
    "Segmentation fault": "segfault",
    "[rank0]:[F P.cpp:1] [PG 2] ProcessGroupNCCL's watchdog got stuck for 600 s": "nccl-timeout",
    ":0:roc.cpp :3: Callback: Queue 0x7f aborting with error : HSA_STATUS_ERROR": (
        "GPUFault:hsa-status-error"
    ),
    "[88.1] VLLM::Worker_TP[7]: segfault at 0 ip 00007f sp 00007e error 4": "segfault",
    "Nov 02 10:00:00 a systemd[1]: vllm.service: Main process exited, code=dumped, status=6/ABRT": (
        "aborted"
    ),
    "terminate called without an active exception": "aborted",
    "[88.1] " + OOM.format("VLLM::EngineCor"): "oom-killer",
    "Nov 02 10:00:00 a kernel: " + OOM.format("vllm"): "oom-killer",
    "      Reason:       OOMKilled": "oom-killer",
    "slurmstepd: error: Detected 1 oom_kill event in StepId=1.batch.": "oom-killer",
    ASSERTION.format("c" * 200, 0): "cuda-device-assert",
    PANIC: "rust-panic:decode",
}


@pytest.mark.parametrize(("line", "known"), LAST_LINES.items())
def test_a_last_line_is_the_cause_alone_and_before_the_engines_errors(line, known):
    for rest in ("", WORKER_LOST + CANCELLED_READ):
        assert only(f"{ACCESS}{line}\n{rest}").signature == f"engine_death:{known}"
    assert read(logged(f"Received request 1: prompt: {line!r}", level="INFO")) == []


def test_a_kill_of_some_python_only_explains_a_death():
    kill = OOM.format("python3") + "\n"
    assert read(kill + ACCESS) == []
    assert only(kill + KILLED).root_cause.known == "oom-killer"
    assert only(kill + engine_crash()).root_cause.known == "cuda-illegal-access"
    assert only(OOM.format("postgres") + "\n" + KILLED).root_cause is None


def test_a_failed_assertion_gives_way_to_its_traceback():
    threads = "".join(ASSERTION.format("k", thread) for thread in range(32))
    error = "torch.AcceleratorError: CUDA error: device-side assert triggered"
    death = only(threads + engine_crash(error))
    assert (death.root_cause.type, death.note) == ("AcceleratorError", None)
    assert "incomplete" in only(threads).note


def frontend_exit(code):
    text = f"Process RustFrontend (PID: 9) died with exit code {code}"
    stack = traceback(f"RuntimeError: {text}", ("vllm/v1/utils.py:wait_for_completion_or_failure",))
    return logged(f"Exception occurred while running API servers: {text}\n{stack}", "")


def test_the_rust_frontend():
    panic = only(PANIC + "note: run with `RUST_BACKTRACE=1`\n" + frontend_exit(-6)).root_cause
    assert (panic.type, panic.message) == ("SIGABRT", PANIC.strip())
    refusal = "error: invalid value '{}' for '--args-json <JSON>':\nNot implemented:\n- lora\n"
    refused = only(refusal + frontend_exit(2))
    assert refused.starting
    assert refused.root_cause.message.endswith("- lora")
    assert only(frontend_exit(1)).signature == "engine_death:frontend-exited"
    assert only(frontend_exit(-11)).signature == "engine_death:segfault"
    assert only(frontend_exit(-9)).root_cause is None
    assert "engine_death" not in kinds(frontend_exit(-15))


@pytest.mark.parametrize(
    ("thread", "path"),
    [
        ("tokio-rt-worker", "/opt/rust/registry/src/index/tokenizers-0.22.2/src/decode.rs"),
        ("vllm-zmq-0", "/rustc/598/library/core/src/str/decode.rs"),
    ],
)
def test_a_panic_in_a_dependency_of_the_rust_frontend_keeps_its_message(thread, path):
    death = only(f"thread '{thread}' (9) panicked at {path}:4:1:\nno token\n" + frontend_exit(-6))
    assert death.signature == "engine_death:rust-panic:decode"
    assert death.root_cause.message.endswith("no token")


def test_a_panic_in_an_extension_is_no_death():
    assert read("thread '<unnamed>' panicked at parser/src/earley/lexer.rs:1:1:\nno\n") == []


@pytest.mark.parametrize(
    ("first", "frame"),
    [
        ("!!!!!!! Segfault encountered !!!!!!!", '  File "<unknown>", line 0, in copy_blocks'),
        ("*** SIGSEGV received at time=1 on cpu 2 ***", "PC: @   0x7f1  (unknown)  copy_blocks"),
        ("[a:7:0:7] Caught signal 11 (Segmentation fault)", " 0 0x00042520 copy_blocks()  ???:0"),
        ("Fatal Python error: Segmentation fault\n", '  File "/a.py", line 1 in copy_blocks'),
    ],
)
@pytest.mark.parametrize("prefix", ["", "(RayWorkerWrapper pid=7) ", "2026-11-02T11:39:24Z "])
def test_a_segfault_shows_its_frames(first, frame, prefix):
    death = only(prefixed(prefix, f"{first}\n{frame}\n") + WORKER_LOST + CANCELLED_READ + CLOSED)
    assert death.frames == (frame.strip(),)
    assert frame.strip() in death.excerpt


def test_the_frames_are_those_of_the_thread_that_crashed():
    def stack(title, *places):
        frames = "".join(f'  File "{SITE}/{path}", line 5 in {name}\n' for path, name in places)
        return f"\n{title} 0x7f (most recent call first):\n{frames}"

    idle = stack("Thread", ("vllm/usage.py", "report"))
    own = stack("Current thread", *[("torch/ops.py", "call")] * 99, ("vllm/attention.py", "run"))
    death = only(f"Fatal Python error: Segmentation fault\n{idle}{own}{idle}")
    assert death.signature == "engine_death:segfault"
    assert death.root_cause.frame == "vllm/attention.py:5 in run"
    assert len(death.frames) <= MAX_FRAMES
    assert all("torch/ops.py" in frame for frame in death.frames)


def test_a_soaks_finding_shows_the_frames():
    crash = f'Fatal Python error: Segmentation fault\n  File "{SITE}/vllm/a.py", line 5 in run\n'
    ((_, death),) = live((0, crash), (1, KILLED))
    (finding,) = Story().sign(200, "log", death).back(260).end().findings
    assert finding.summary.endswith("(at vllm/a.py:5 in run)")
    assert any("line 5 in run" in evidence for evidence in finding.evidence)
