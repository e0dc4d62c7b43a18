import pytest

from chaos.triage import startup_failure
from tests.triage.logs import CAUSED, ENGINE, logged, traceback, worker_failure

INIT_FAILED = traceback("RuntimeError: Engine core initialization failed. See root cause above.")
OPTIONAL = logged(traceback("ImportError: no triton"), level="WARNING")
BAD_FLAG = "usage: vllm [-h]\nvllm serve: error: argument --port: invalid int value: 'x'\n"
BIND = "ERROR:    [Errno 98] error while attempting to bind on address: address already in use\n"
NO_MODEL = (
    traceback("httpx.HTTPStatusError: Client error '401 Unauthorized'")
    + CAUSED
    + traceback("huggingface_hub.errors.RepositoryNotFoundError: 401 Client Error.")
)


def engine_start(error):
    return logged("EngineCore failed to start.\n" + traceback(error, ENGINE), "EngineCore pid=2")


@pytest.mark.parametrize(
    ("output", "known"),
    [
        (BAD_FLAG, "bad-arguments"),
        (BIND + "INFO:     Waiting for application shutdown.\n", "port-in-use"),
        (traceback("OSError: [Errno 98] Address already in use"), "port-in-use"),
        (NO_MODEL, "model-not-found"),
        (engine_start("torch.OutOfMemoryError: CUDA out of memory") + INIT_FAILED, "out-of-memory"),
        (
            worker_failure("torch.OutOfMemoryError: x", ("vllm/loader.py:load_model",))
            + engine_start("Exception: WorkerProc initialization failed due to an exception")
            + INIT_FAILED,
            "out-of-memory",
        ),
    ],
)
def test_the_cause_of_a_failed_start(output, known):
    assert startup_failure(OPTIONAL + output).known == known


def test_a_validation_error_keeps_the_line_that_explains_it():
    error = "pydantic_core.ValidationError: 1 validation error for ModelConfig\n  Value error, no"
    assert "Value error, no" in startup_failure(traceback(error)).message


def test_a_missing_module():
    assert startup_failure("/bin/python3: No module named vllm").message == "No module named vllm"


@pytest.mark.parametrize("output", ["", "Killed\n", OPTIONAL, OPTIONAL + INIT_FAILED])
def test_no_cause_is_made_up(output):
    assert startup_failure(output) is None
