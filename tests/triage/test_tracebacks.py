import pytest

from chaos.triage.frames import innermost_vllm_frame
from chaos.triage.known import known_causes, root_cause
from tests.triage.logs import (
    ACCESS,
    CANCELLED,
    CAUSED,
    DURING,
    SITE,
    group,
    kinds,
    logged,
    only,
    read,
    request_failure,
    traceback,
)

SCOPE = "RuntimeError: Attempted to exit cancel scope in a different task than it was entered in"


def test_cancelled_error_as_the_error_counts_once_for_its_chain():
    assert kinds(DURING.join([traceback(CANCELLED)] * 3)) == ["cancelled_error"]
    assert kinds(request_failure(traceback(CANCELLED)) * 2) == ["cancelled_error"] * 2


def test_cancelled_error_as_context_is_another_exception():
    nested = group(group(traceback("KeyError: 'a'"), traceback(CANCELLED)))
    incident = only(traceback(CANCELLED) + DURING + nested)
    assert (incident.kind, incident.root_cause.type) == ("exception", "KeyError")
    assert incident.cancelled_as_context


def test_a_group_without_its_member_has_no_cause():
    unprinted = traceback("exceptiongroup.ExceptionGroup: unhandled errors in a TaskGroup")
    incident = only(traceback(CANCELLED) + DURING + unprinted)
    assert (incident.kind, incident.root_cause) == ("cancelled_error", None)
    assert "not printed" in incident.note


def test_a_cancel_scope_left_in_another_task():
    log = traceback("GeneratorExit") + DURING + group(group(traceback(SCOPE))) + DURING
    assert only(log + traceback(SCOPE)).kind == "cancel_scope"
    assert only(traceback(f"{CANCELLED}: Cancelled by cancel scope 7f1")).kind == "cancelled_error"


def test_the_start_of_a_chain_is_its_cause():
    first = traceback("h11.RemoteProtocolError: gone", ("h11/_readers.py:read",))
    cause = only(first + CAUSED + traceback("RuntimeError: failed")).root_cause
    assert cause.type == "RemoteProtocolError"
    assert cause.frame == "vllm/entrypoints/serving.py:12 in create"


@pytest.mark.parametrize(
    ("line", "type_name", "message"),
    [
        ("mine.Surprise: never seen", "Surprise", "never seen"),
        ("AssertionError", "AssertionError", ""),
        ("_queue.Empty", "Empty", ""),
        ("socket.gaierror: no name", "socket.gaierror", "no name"),
        ("a.f.<locals>.LocalError: x", "LocalError", "x"),
        ('ValueError: got {"message": "hi"}', "ValueError", 'got {"message": "hi"}'),
        ("OSError: NCCL ERROR: x | y", "OSError", "NCCL ERROR: x | y"),
    ],
)
def test_unknown_exceptions_are_reported(line, type_name, message):
    cause = only(traceback(line) + ACCESS).root_cause
    assert (cause.type, cause.message, cause.known) == (type_name, message, None)


def test_a_message_has_its_own_lines_and_no_others():
    log = logged("Failed.\n" + traceback("ValueError: one\ntwo")) * 2 + "three\n"
    assert [incident.root_cause.message for incident in read(log)] == ["one\ntwo"] * 2


def test_frames_in_a_message_do_not_break_the_chain():
    quoted = (
        f'torch.Unsupported: no\n\nfrom user code:\n   File "{SITE}/a.py", line 1, in f\n    x\n'
    )
    log = traceback(quoted + "\nSet TORCH_LOGS for more") + CAUSED + traceback("RuntimeError: x")
    assert only(logged(log)).root_cause.type == "Unsupported"


def test_other_output_may_fall_between_any_two_lines():
    log = traceback("KeyError: 'a'") + CAUSED + traceback("ValueError: b")
    noisy = "".join(f"{line}\n{ACCESS}Loading weights: 5%\n" for line in log.splitlines())
    assert only(noisy).root_cause == only(log).root_cause


def test_one_thread_may_cut_into_another():
    lines = traceback("KeyError: 'a'").splitlines(True)
    log = "".join(lines[:3]) + traceback("ValueError: b", ("app.py:main",)) + "".join(lines[3:])
    causes = [incident.root_cause for incident in read(log)]
    assert [(cause.type, bool(cause.frame)) for cause in causes] == [
        ("ValueError", False),
        ("KeyError", True),
    ]


def test_a_traceback_that_is_cut_off_says_so():
    incident = only(traceback("").rstrip())
    assert (incident.signature, incident.root_cause) == ("exception:cut-off", None)


def test_stack_dumps_warnings_and_debug_output_are_not_incidents():
    stack = traceback("").partition("\n")[2]
    assert read(stack + "UserWarning: careful\n") == []
    assert read(logged(traceback("ImportError: no amdsmi"), level="DEBUG")) == []


def test_invalid_utf8_is_replaced():
    log = traceback("ValueError: @").encode().replace(b"@", b"\xff\xfe") + b"\x80\n"
    assert only(log).root_cause.message == "\ufffd\ufffd"


def test_signatures_ignore_ids_addresses_and_line_numbers():
    def signature(request, address, line):
        error = f"ValueError: Request {request} lost <Seq at {address}> in '{request[:2]}' twice"
        return only(traceback(error, line=line)).signature

    assert signature("cmpl-a1f", "0x7f01", 3) == signature("chatcmpl-99b-0", "0xbeef", 40)
    assert signature("r1", "0x1", 3) == "exception:ValueError:create:request-lost-seq-at-in-twice"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/envs/vllm/lib/python3.12/site-packages/torch/a.py", None),
        ("/envs/vllm/lib/python3.12/asyncio/tasks.py", None),
        (f"{SITE}/art/vllm/engine.py", None),
        ("/vllm-workspace/vllm/vllm/v1/core.py", "vllm/v1/core.py:1 in f"),
        ("/usr/lib/python3/dist-packages/vllm/a.py", "vllm/a.py:1 in f"),
    ],
)
def test_only_frames_of_vllm_count(path, expected):
    assert innermost_vllm_frame(f'File "{path}", line 1, in f') == expected


@pytest.mark.parametrize(
    ("type_name", "message", "name"),
    [
        ("AcceleratorError", "CUDA error: device-side assert triggered", "cuda-device-assert"),
        ("OutOfMemoryError", "CUDA out of memory. Tried to allocate 2 GiB", "out-of-memory"),
        ("RuntimeError", "Worker failed with error 'CUDA out of memory'", "out-of-memory"),
        ("EmulatorLimitError", "It lacks a test for out of memory.", "emulator-limit"),
        ("IllegalMemoryAccessError", "illegal memory access in kernel _k at", "illegal-access:_k"),
        ("MemoryError", "", "host-out-of-memory"),
        ("DistBackendError", "Watchdog caught collective operation timeout", "nccl-timeout"),
        ("KeyError", "'chatcmpl-2fdd35'", "request-id-keyerror"),
        ("KeyError", "'temperature'", None),
        ("TypeError", "zip() takes no keyword arguments", "python-version"),
        ("TimeoutError", "", None),
    ],
)
def test_known_causes(type_name, message, name):
    assert root_cause(type_name, message).known == name


def test_every_known_cause_has_one_line_of_advice():
    assert all(known.advice and "\n" not in known.advice for known in known_causes())


def test_a_refused_picture_is_no_unhandled_error():
    assert only(traceback("ValueError: m is not a multimodal model")).handled
    assert not only(traceback("ValueError: Attempted to assign 32 multimodal tokens")).handled
