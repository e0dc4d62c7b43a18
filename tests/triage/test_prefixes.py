import json

import pytest

from tests.triage.logs import (
    ACCESS,
    CANCELLED,
    CUDA,
    DEATH,
    DUMP,
    DURING,
    ENGINE,
    READY,
    SIGTERM,
    engine_crash,
    group,
    handler_failure,
    only,
    read,
    request_failure,
    traceback,
)
from tests.triage.wrappings import WRAPPINGS, gist, wrap

LOG = (
    request_failure(traceback(CANCELLED))
    + ACCESS
    + request_failure(traceback(CANCELLED) + DURING + group(group(traceback("a.Odd: one"))))
    + DEATH
    + READY
    + SIGTERM
    + handler_failure()
)
CONTAINERS = ("kubectl", "cri", "compose", "journald", "tag-with-time", "docker-json")


def test_the_plain_log():
    kinds = [incident.kind for incident in read(LOG)]
    assert kinds == ["cancelled_error", "exception", "engine_death", "orderly_stop"]


@pytest.mark.parametrize("inner", WRAPPINGS)
def test_prefixes_alone_and_stacked_change_nothing(inner):
    expected = gist(read(LOG))
    assert gist(read(wrap(LOG, inner))) == expected
    for outer in CONTAINERS if inner != "progress-bar" else ():
        assert gist(read(wrap(LOG, inner, outer))) == expected, outer
        assert gist(read(wrap(LOG, inner, outer, "kubectl", "json"))) == expected, outer


def test_vllm_json_logging():
    def record(level, message, **more):
        fields = {"levelname": level, "name": "vllm.v1", "processName": "EngineCore", "process": 2}
        return json.dumps(fields | {"message": message} | more) + "\n"

    prompt = record("INFO", "Prompt:\nEngineCore failed to start.\n" + traceback("OSError: a"))
    crash = record(
        "ERROR", "EngineCore encountered a fatal error.", exc_info=traceback(CUDA, ENGINE)
    )
    assert only(prompt + crash).root_cause.known == "cuda-illegal-access"


def test_journald_writes_coloured_messages_as_bytes():
    lines = wrap(DEATH, "colour").splitlines()
    log = "".join(json.dumps({"MESSAGE": list(line.encode())}) + "\n" for line in lines)
    assert gist(read(log)) == gist(read(DEATH))


def test_a_long_line_that_the_runtime_split_is_joined():
    dump = DUMP.replace("prompt_token_ids_len=5", "0" * 17_000)
    start, rest, stamp = dump[:16_384], dump[16_384:], "2026-11-02T11:39:24Z stdout"
    cri = f"{stamp} P {start}\n{stamp} F {rest}"
    docker = f"{json.dumps({'log': start})}\n{json.dumps({'log': rest})}\n"
    for split in (cri, docker):
        assert only(split + engine_crash()).root_cause.request_ids == ("cmpl-a1", "cmpl-b2")


def test_lines_may_end_in_cr_alone():
    assert gist(read(LOG.replace("\n", "\r"))) == gist(read(LOG))


def test_line_numbers_count_line_feeds_only():
    assert only("bar 1%\rbar 2%\r\n" + ACCESS * 9 + engine_crash()).line == 11
