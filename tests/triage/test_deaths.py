import pytest

from tests.triage.logs import (
    ACCESS,
    CANCELLED,
    CAUSED,
    CLOSED,
    CUDA,
    DEAD,
    DEATH,
    DURING,
    ENGINE,
    HANDLER,
    KILLED,
    MODEL,
    READY,
    REQUEST,
    SIGTERM,
    WORKER,
    engine_crash,
    group,
    handler_failure,
    kinds,
    logged,
    only,
    prefixed,
    read,
    request_failure,
    traceback,
    worker_failure,
)

V0_LOOP = ("vllm/engine/async_llm_engine.py:run_engine_loop",)
V0_DEAD = "vllm.engine.async_llm_engine.AsyncEngineDeadError: Background loop has errored already."
RPC_TIMEOUT = "TimeoutError: RPC call to execute_model timed out."

# The one line that native code prints before it ends the process, and the cause that it is.
LAST_WORDS = {
    "Memory access fault by GPU node-2 (Agent handle: 0x1) on address 0x7f.": "rocm-memory-fault",
    "HW Exception by GPU node-2 (Agent handle: 0x1) reason :GPU Hang": "GPUFault",
    "Failed: Cuda error /src/custom_all_reduce.cuh:9 'invalid argument'": "custom-all-reduce",
    "CUDA error (/src/flash.h:9): an illegal memory access was encountered": "cuda-illegal-access",
    "double free or corruption (!prev)": "heap-corruption",
    "free(): invalid pointer": "heap-corruption",
    "Worker proc VllmWorker-0 died unexpectedly (exit code: -11), shutting down": "segfault",
    "Aborted                 (core dumped) vllm serve": "aborted",
}
# Each is the only sign of the death in its log.
MARKERS = (
    "Engine background task failed",
    "Engine iteration timed out. This should never happen!",
    "AsyncLLMEngine has failed, terminating server process",
    "MQLLMEngine is already dead, terminating server process",
    "RuntimeError('Engine process (pid 76) died.')",
    "RuntimeError('Engine loop has died')",
    "TimeoutError('No heartbeat received from MQLLMEngine')",
    "Worker VllmWorkerProcess pid 7 died, exit code: -9",
    "EngineCore hit an exception: Traceback (most recent call last):",
    "EngineCore output handler hit an error: x",
    "Got fatal signal from worker processes, shutting down.",
    "EngineCore encountered a fatal error.",
    "EngineCore failed to start.",
    "WorkerProc failed to start.",
    "AsyncLLM output_handler failed.",
    "Request cmpl-1 failed (engine dead).",
    "Worker proc VllmWorker-2 died unexpectedly (exit code: None), shutting down executor.",
    "RayWorkerProc rank=1 died unexpectedly, shutting down executor.",
    "[shutdown] MPClient: engine core exited unexpectedly; starting cleanup",
    "RuntimeError: Engine core process EngineCore_DP1 died unexpectedly.",
    "terminate called after throwing an instance of 'c10::Error'",
    "[E ProcessGroupNCCL.cpp:916] [Rank 7] NCCL watchdog thread terminated with exception: x",
    "[E1102 ProcessGroupNCCL.cpp:6] [Rank 0] Watchdog caught collective operation timeout",
    "Fatal Python error: Segmentation fault",
    "!!!!!!! Segfault encountered !!!!!!!",
    "*** SIGSEGV received at time=1 on cpu 2 ***",
    "Segmentation fault (core dumped)",
    "LLVM ERROR: out of registers",
    *LAST_WORDS,
    DEAD,
)


def deaths(log):
    return [incident for incident in read(log) if incident.kind == "engine_death"]


def cause(log):
    (death,) = deaths(log)
    return death.root_cause


@pytest.mark.parametrize("marker", MARKERS)
def test_every_release_has_its_wording(marker):
    assert kinds(ACCESS + logged(marker) + ACCESS) == ["engine_death"]
    if "Error: " not in marker and "Traceback" not in marker:
        assert kinds(f"10:00:00,123 - vllm - ERROR - {marker}\n") == ["engine_death"]


@pytest.mark.parametrize("marker", MARKERS)
def test_a_logged_prompt_is_not_a_death(marker):
    quoted = f"Received request cmpl-1: prompt: {logged(marker).strip()!r}"
    assert read(logged(quoted, level="INFO")) == []
    assert read(f"my-app {quoted}\n") == []
    assert not deaths(request_failure(traceback(f"ValueError: no such tool: {marker}")))


def test_many_markers_are_one_death_with_its_cause():
    death = only(ACCESS + DEATH)
    assert (death.signature, death.line) == ("engine_death:cuda-illegal-access", 3)
    assert f"{death.root_cause.type}: {death.root_cause.message}" == CUDA
    assert death.root_cause.frame == "vllm/v1/worker/gpu_model_runner.py:12 in execute_model"
    assert death.root_cause.request_ids == ("cmpl-a1", "cmpl-b2")
    assert CUDA in death.excerpt


@pytest.mark.parametrize(
    "between",
    [
        READY,
        logged("vLLM API server version 0.6.3", level="INFO"),
        logged("Initializing a V1 LLM engine (v0.35.0) with config", level="INFO"),
        "",
    ],
)
def test_a_death_after_a_restart_counts_again(between):
    assert kinds(DEATH + between + DEATH) == ["engine_death"] * 2


def test_an_engine_with_another_pid_is_another_server():
    assert len(deaths(engine_crash(pid=2) + engine_crash(pid=3))) == 2


def test_a_dead_server_that_is_kept_alive_dies_once():
    later = "".join(handler_failure(time=f"{hour}:00:00") + ACCESS * 300 for hour in (11, 12))
    assert kinds(engine_crash() + later) == ["engine_death"]


def test_replicas_in_one_log_die_apart():
    one, two = prefixed("a-1  | ", DEATH), prefixed("b-1  | ", KILLED + handler_failure())
    log = one[: one.index("a-1  | (APIServer")] + prefixed("c-1  | ", READY) + two + one[-300:]
    assert [death.root_cause is None for death in deaths(log)] == [False, True]


def test_an_orderly_stop_is_not_a_death():
    noise = KILLED + handler_failure() + traceback(CANCELLED) + traceback("KeyboardInterrupt")
    assert only(READY + SIGTERM + noise + CLOSED).signature == "orderly_stop:requested"


def test_an_excerpt_may_start_inside_an_orderly_stop():
    stopped = logged("[shutdown] API server: engine client stopped", level="INFO")
    assert kinds(handler_failure() + stopped) == ["orderly_stop"]
    assert kinds(KILLED + handler_failure() + stopped) == ["engine_death"]


@pytest.mark.parametrize(("words", "name"), LAST_WORDS.items())
def test_the_last_words_of_native_code_are_the_cause(words, name):
    found = cause(f"{ACCESS}{words}\n{KILLED}{handler_failure()}")
    assert (found.known or found.type) == name


def test_a_worker_that_was_killed_has_no_cause():
    assert cause(logged("Worker proc VllmWorker-0 died unexpectedly (exit code: -9), x")) is None


@pytest.mark.parametrize("tag", ["VllmWorker TP{0} pid=1{0}", "W DP0 TP{0} pid=1{0}", "pid=1{0}"])
def test_ranks_that_fail_at_once_are_kept_apart(tag):
    ranks = traceback(CUDA, WORKER + MODEL), traceback("EOFError", WORKER + REQUEST)
    lines = (logged(text, tag.format(rank)).splitlines(True) for rank, text in enumerate(ranks))
    mixed = "".join(one + other for one, other in zip(*lines, strict=True))
    found = cause(mixed + engine_crash(RPC_TIMEOUT, ()))
    assert f"{found.type}: {found.message}" == CUDA
    assert found.frame.endswith(" in execute_model")


def test_a_worker_that_vllm_ends_is_not_a_death():
    assert read(logged("Worker VllmWorkerProcess pid 7 died, exit code: -15")) == []


def test_a_real_crash_while_draining_is_a_death():
    assert kinds(SIGTERM + engine_crash() + CLOSED) == ["engine_death"]


def test_a_stop_does_not_hide_an_earlier_or_a_later_death():
    assert kinds(KILLED + SIGTERM + CLOSED) == ["engine_death"]
    assert kinds(SIGTERM + CLOSED + READY + KILLED) == ["orderly_stop", "engine_death"]


def test_another_server_that_stops_does_not_hide_a_death():
    assert kinds(CLOSED + ACCESS * 500 + KILLED) == ["engine_death"]


def test_a_stop_that_nobody_asked_for_says_so():
    assert only(CLOSED).signature == "orderly_stop:no-reason-given"


@pytest.mark.parametrize(
    "earlier",
    [
        request_failure(traceback("ValueError: bad prompt")),
        logged(traceback("ValueError: bad grammar", ("vllm/v1/engine/core.py:preprocess",))),
        worker_failure("ValueError: no such adapter", ("vllm/lora/manager.py:add_lora",)),
        worker_failure(time="09:00:00"),
    ],
)
def test_an_unrelated_exception_is_not_borrowed(earlier):
    failed, death = read(earlier + KILLED + handler_failure())
    assert failed.kind == "exception"
    assert death.root_cause is None
    assert "does not hold the cause" in death.note


def test_what_a_request_was_handling_is_not_the_cause():
    assert cause(traceback("KeyError: 'tool'") + DURING + traceback(DEAD, HANDLER)) is None


def test_the_wrapper_of_a_failed_request_is_not_a_death():
    wrapper = traceback("vllm.v1.engine.exceptions.EngineGenerateError")
    incident = only(traceback("ValueError: too long") + CAUSED + wrapper)
    assert (incident.kind, incident.root_cause.type) == ("exception", "ValueError")


@pytest.mark.parametrize(
    ("symptom", "time"),
    [("RuntimeError: Worker failed with error 'boom'", "10:00:00"), (RPC_TIMEOUT, "10:05:00")],
)
def test_the_cause_is_in_the_worker(symptom, time):
    ranks = [worker_failure("IndexError: boom", rank=rank).splitlines(True) for rank in (0, 1)]
    interleaved = "".join(a + b for a, b in zip(*ranks, strict=True))
    death = only(interleaved + engine_crash(symptom, (), time) + handler_failure(time))
    assert death.root_cause.type == "IndexError"


def test_a_killed_worker_leaves_no_cause():
    lost = logged("Worker proc VllmWorker-0 died unexpectedly, shutting down executor.")
    assert cause(lost + engine_crash("RuntimeError: cancelled", ())) is None


def test_a_timeout_is_the_cause_when_there_is_no_other():
    assert cause(engine_crash(RPC_TIMEOUT, ())).known == "rpc-timeout"
    step = traceback(CANCELLED, V0_LOOP) + DURING + traceback("TimeoutError", V0_LOOP)
    assert cause(step + CAUSED + traceback(V0_DEAD)).known == "engine-step-timeout"


def test_a_cancelled_engine_loop_is_not_a_death():
    assert kinds(traceback(CANCELLED, V0_LOOP)) == ["cancelled_error"]


def test_the_cause_may_follow_the_shutdown():
    marker = logged("MQLLMEngine is already dead, terminating server process", level="CRITICAL")
    late = logged("KeyError('x')\n" + traceback("KeyError: 'x'", V0_LOOP), where="engine.py:135")
    assert cause(marker + CLOSED + late).type == "KeyError"


def test_the_cause_may_be_quoted_in_a_group_member():
    dead = (
        "vllm.engine.multiprocessing.MQEngineDeadError: Engine loop is not running. "
        "Inspect the stacktrace to find the original error: ValueError('no blocks')."
    )
    found = cause(traceback(CANCELLED) + DURING + group(traceback(dead)))
    assert (found.type, found.message) == ("ValueError", "no blocks")


def test_a_traceback_may_start_on_the_line_of_its_marker():
    log = logged("EngineCore hit an exception: " + traceback(CUDA, MODEL), "")
    assert only(log).root_cause.known == "cuda-illegal-access"


def test_the_cause_may_be_inside_a_ray_error():
    remote = traceback("torch.OutOfMemoryError: CUDA out of memory.", WORKER + MODEL)
    error = "ray.exceptions.RayTaskError(OutOfMemoryError): ray::Worker.run() (pid=5, ip=192.0.2.1)"
    found = only(engine_crash(error + remote[remote.index("\n") :].rstrip(), ())).root_cause
    assert (found.type, found.known) == ("OutOfMemoryError", "out-of-memory")


@pytest.mark.parametrize(
    ("what", "known"),
    [(CUDA, "cuda-illegal-access"), ("[Rank 0] NCCL operation timed out", "nccl-timeout")],
)
def test_a_native_exception_is_a_cause(what, known):
    log = (
        "terminate called after throwing an instance of 'c10::DistBackendError'\n"
        f"  what():  {what}\n"
        "Fatal Python error: Aborted\n"
        '  File "/opt/vllm/worker.py", line 3 in step\n'
    )
    found = only(log + KILLED).root_cause
    assert (found.type, found.known) == ("c10::DistBackendError", known)


def test_an_excerpt_may_be_cut_anywhere():
    lines = (engine_crash() + handler_failure()).splitlines(True)
    exception = next(n for n, line in enumerate(lines) if CUDA in line)
    for cut in range(1, len(lines)):
        assert (cause("".join(lines[cut:])) is not None) == (cut <= exception)
        assert (cause("".join(lines[:cut])) is not None) == (cut > exception)


def test_a_crash_of_the_engine_process_needs_no_marker():
    assert only("Process EngineCore_0:\n" + traceback(CUDA, ENGINE)).kind == "engine_death"


def test_engines_that_fail_to_start_together_are_one_death():
    init = "Initializing a V1 LLM engine (v0.35.0)"
    failure = "EngineCore failed to start.\n" + traceback("ValueError: bad", ENGINE)
    start = "".join(
        logged(init, f"EngineCore_DP{n}0 pid=0", "INFO")
        + logged(failure, f"EngineCore_DP{n}0 pid=0")
        for n in (0, 1)
    )
    assert only(start).starting
    assert len(deaths(start * 3)) == 3


@pytest.mark.parametrize("loop", ["worker_busy_loop", "_execute_worker_rpc"])
def test_a_workers_failed_step_outranks_the_error_that_it_sets_off(loop):
    frames = (f"vllm/v1/executor/multiproc_executor.py:{loop}", *MODEL)
    log = logged("WorkerProc hit an exception.\n" + traceback(CUDA, frames), "")
    assert only(log + engine_crash("KeyError: 'r1'", ())).root_cause.known == "cuda-illegal-access"


@pytest.mark.parametrize("first", ["Found no NVIDIA driver", "'gelu' not implemented for 'Half'"])
def test_a_limit_of_the_emulator_is_the_cause_whatever_it_was_raised_from(first):
    limit = "vllm_chaos_emulator.kernels.errors.EmulatorLimitError: this needs a GPU"
    chain = traceback(f"RuntimeError: {first}", MODEL) + CAUSED + traceback(limit, ENGINE)
    assert cause(logged("EngineCore encountered a fatal error.\n" + chain)).is_emulator_limit
