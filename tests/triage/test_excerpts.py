"""Failed starts, wrappers, logs that are cut, and hangs."""

import pytest

from tests.triage.logs import (
    ACCESS,
    CLOSED,
    CUDA,
    DUMP,
    ENGINE,
    KILLED,
    MODEL,
    READY,
    SIGTERM,
    engine_crash,
    kinds,
    logged,
    only,
    prefixed,
    read,
    traceback,
    worker_failure,
)

MAIN = ("bin/vllm:<module>", "vllm/entrypoints/openai/api_server.py:run_server")
CONFIG = ("vllm/engine/arg_utils.py:create_engine_config",)
DYNAMO = "2026-11-02T10:00:00.1Z ERROR engine_monitor._check_engine_health: "
KSERVE = "2026-11-02 10:00:00.1 1 kserve ERROR [__main__.py:<module>():3] "


@pytest.mark.parametrize(
    ("log", "type_name"),
    [
        (traceback("ValueError: no such model", MAIN + CONFIG), "ValueError"),
        (traceback("OSError: [Errno 98] Address already in use", MAIN), "OSError"),
        (traceback("KeyError: 'rope'", ("app.py:main", *CONFIG)), "KeyError"),
        (worker_failure("KeyError: 'w'", ("vllm/v1/worker/gpu.py:load_model",)), "KeyError"),
        ("usage: vllm [-h]\nvllm: error: unrecognized arguments: --x\n", "ArgumentError"),
        (f"{KSERVE}Failed to start model server: no GPU\n", "Exception"),
        (f"{KSERVE}Failed to start model server: x\n" + traceback("OSError: x"), "OSError"),
    ],
)
def test_a_failed_start_is_a_death(log, type_name):
    death = only(log)
    assert (death.kind, death.starting, death.root_cause.type) == ("engine_death", True, type_name)


def test_what_a_start_or_a_stop_outlives_is_no_death():
    caught = traceback("ImportError: x", ("vllm/v1/worker/gpu.py:load_model", "a.py:f"))
    assert kinds(logged(caught) + READY) == ["exception"]
    assert kinds(logged(traceback("OSError: x", MAIN), level="WARNING")) == ["exception"]
    assert kinds(SIGTERM + traceback("OSError: x", MAIN)) == ["orderly_stop", "exception"]


@pytest.mark.parametrize(
    "report",
    [
        f"{DYNAMO}vLLM AsyncLLM health check failed: EngineCore encountered an issue. See above\n",
        f"{KSERVE}Failed to start model server: Engine core initialization failed. See above\n",
        logged("received ENGINE_CORE_DEAD sentinel from engine", "RustFrontend pid=1"),
        "Killed\n",
        "(raylet) A worker died or was killed while executing a task.\n",
    ],
)
def test_a_wrappers_report_is_the_death_and_not_its_cause(report):
    assert only(report).signature == "engine_death:no-cause-in-log"
    assert only(engine_crash() + report).signature == "engine_death:cuda-illegal-access"
    stop = "INFO worker: Received shutdown signal, shutting down DistributedRuntime\n"
    assert kinds(stop + report) == ["orderly_stop"]


@pytest.mark.parametrize("log", [engine_crash(), worker_failure()])
def test_a_failed_step_may_be_cut_at_both_ends(log):
    lines = log.splitlines(True)
    step = next(n for n, line in enumerate(lines) if "execute_model" in line)
    for start in range(2, step + 1):
        for end in range(step + 1, len(lines) + 1):
            death = only("".join(lines[start:end]))
            assert death.kind == "engine_death"
            assert (death.root_cause is not None) == (end == len(lines))
            assert "incomplete" in death.note


def test_the_end_of_an_engines_traceback_explains_the_death_after_it():
    end = traceback("KeyError: 1", ("vllm/connector.py:save",)).partition("\n")[2]
    assert only(prefixed("(EngineCore pid=2) ", end) + KILLED).root_cause.type == "KeyError"
    assert kinds(prefixed("(APIServer pid=1) ", end)) == ["exception"]


def test_a_log_may_end_on_the_dump_of_a_step_or_inside_a_frame():
    assert "incomplete" in only(DUMP).note
    assert read(DUMP + ACCESS * 200) == []
    assert only(traceback("  File", MAIN)).root_cause is None


def test_a_last_line_that_no_engine_outlives_is_enough():
    assert only(CUDA).signature == "engine_death:cuda-illegal-access"
    assert kinds("ValidationError: 1 validation error for ModelConfig") == ["engine_death"]
    assert kinds("ValidationError: 1 validation error for ChatRequest") == ["exception"]
    assert kinds(traceback(CUDA)) == ["exception"]


def test_a_whole_log_is_not_called_incomplete():
    assert only(worker_failure() + engine_crash()).note is None


def test_an_exception_that_the_engine_outlives_is_no_death():
    assert kinds(worker_failure() + ACCESS * 200) == ["exception"]
    assert "engine_death" not in kinds(worker_failure() + SIGTERM + CLOSED)
    call = traceback("ValueError: x", ("vllm/v1/engine/core.py:add_lora",)).partition("\n")[2]
    assert kinds(logged(call, "EngineCore pid=2")) == ["exception"]
    dump = traceback(CUDA, ENGINE + MODEL).partition("\n")[2].removesuffix(f"{CUDA}\n")
    assert read(ACCESS * 9 + prefixed("(EngineCore pid=2) ", dump)) == []
    assert kinds(prefixed("(EngineCore pid=2) ", dump)) == ["engine_death"]


def stats(rate, running):
    return (
        f"Engine 000: Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: {rate} "
        f"tokens/s, Running: {running} reqs, Waiting: 0 reqs"
    )


def each_minute(text, minutes=3):
    return "".join(logged(text, level="INFO", time=f"09:0{n}:00") for n in range(minutes))


@pytest.mark.parametrize(
    "waiting", [stats(0.0, 2), "No available shared memory broadcast block found in 60 seconds."]
)
def test_a_log_that_ends_in_waiting_is_a_hang(waiting):
    hung = each_minute(waiting)
    assert kinds(hung + ACCESS) == ["hang"]
    assert kinds(hung + SIGTERM) == ["hang", "orderly_stop"]
    assert kinds(hung + KILLED) == ["engine_death"]
    assert read(each_minute(waiting, 1)) == []
    for progress in (READY, each_minute(stats(0.5, 2), 1), each_minute(stats(0.0, 0), 1)):
        assert read(hung + progress) == []
