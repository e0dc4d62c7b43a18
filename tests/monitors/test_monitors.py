import anyio
import pytest
from msgspec.structs import replace

from chaos import events
from chaos.monitors import liveness
from chaos.monitors.liveness import LivenessMonitor, sign_in
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.log import LogMonitor
from chaos.monitors.metrics import parse_metrics
from chaos.monitors.recorder import Recorder, until
from chaos.scenario import Duration, Timeouts
from chaos.target.api import Reply
from chaos.util import clock

METRICS = b"""\
# HELP vllm:num_requests_running Requests that run.
vllm:num_requests_running{engine="0",model_name="a} 9"} 3.0
vllm:num_requests_running{engine="1",model_name="a} 9"} 4.0
vllm:num_requests_waiting 2 1700000000
vllm:num_requests_waiting_by_reason{reason="capacity"} 50
vllm:gpu_cache_usage_perc{engine="0"} 0.25
vllm:kv_cache_usage_perc{engine="0"} 0.25
vllm:generation_tokens_total{engine="0"} 1.5e+06
vllm:prompt_tokens_total{engine="0"} NaN
vllm:num_preemptions_total{engine="0"} many
process_start_time_seconds 17.5\r
"""


def test_metrics_are_summed_over_engines_and_nonsense_is_left_out():
    assert replace(parse_metrics(METRICS, 1), engines={}) == events.ServerSample(
        1,
        running=7,
        waiting=2,
        kv_usage=0.25,
        generated_tokens=1.5e6,
        started=17.5,
        fullest_kv=0.25,
    )
    assert parse_metrics(b"<html>\xff</html>", 1) == events.ServerSample(1)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(200), None),
        (Reply(401), None),
        (Reply(429), None),
        (Reply(503, b'{"error": {"type": "Unavailable", "message": "currently busy"}}'), None),
        (Reply(500), "errors"),
        (Reply(502), "gateway"),
        (Reply(503, b"no healthy upstream"), "gateway"),
        (Reply(failure="refused"), "refused"),
        (Reply(failure="unknown-host"), "unreachable"),
        (Reply(failure="timeout"), "hang"),
    ],
)
def test_what_a_one_token_request_says_about_the_server(reply, kind):
    assert sign_in(reply) == kind


def serving():
    recorder, recorded = Recorder(), []
    recorder.record(events.Listening(1))
    recorder.record(events.ServerUp(2))
    recorder.listeners.append(recorded.append)
    return recorder, recorded


class SheddingServer:
    """Refuses every request, whether or not its engine works."""

    def __init__(self, status, state, is_working):
        self.status, self.state, self.is_working = status, state, is_working
        self.refusals = 0

    async def get(self, path, timeout):
        return Reply(200)

    async def one_token(self, timeout):
        self.refusals += 1
        if self.is_working:
            self.state.engine_worked_at = clock.now()
        self.state.wanted_after = clock.now() + 60
        return Reply(self.status, b'{"error": {"type": "Busy", "message": "queue is full"}}')


@pytest.mark.parametrize(
    ("status", "is_working", "signs"), [(503, False, ["hang"]), (503, True, []), (429, False, [])]
)
def test_a_full_queue_that_does_not_move_is_a_hang(monkeypatch, status, is_working, signs):
    monkeypatch.setattr(liveness, "_TICK", 0.001)
    (recorder, recorded), state = serving(), LivenessState()
    recorder.note_source("metrics", True)
    recorder.record(events.ServerSample(3, running=2, waiting=1))
    api = SheddingServer(status, state, is_working)
    monitor = LivenessMonitor(api, recorder, state, Timeouts(stall=Duration(0.02)), print)

    async def watch():
        async with anyio.create_task_group() as group:
            group.start_soon(monitor.run)
            await until(lambda: recorder.history.outage if signs else api.refusals > 60, 30)
            group.cancel_scope.cancel()

    anyio.run(watch)
    assert [event.kind for event in recorded if isinstance(event, events.OutageSignal)] == signs


def test_a_repeated_sign_is_recorded_once():
    recorder, recorded = serving()
    for kind in ("exit", "exit", "errors", "exit"):
        recorder.sign(kind, "")
    first, started, second = recorded
    assert (first.kind, type(started), second.kind) == ("exit", events.OutageStarted, "errors")


def test_a_flood_of_tracebacks_is_counted_in_few_events():
    recorder, recorded = serving()
    log = LogMonitor(recorder, lambda _: None)
    for number in range(300):
        name = "".join(chr(ord("a") + int(digit)) for digit in str(number))
        log.take(
            b'Traceback (most recent call last):\n  File "x.py", line 1, in f\n    g()\n'
            b"ValueError: %b\n" % name.encode()
        )
    log.close()
    assert sum(event.count for event in recorded) == 300
    assert len(recorded) < 25


def test_a_traceback_that_lacks_a_known_trigger_keeps_its_text_however_late():
    recorder, recorded = serving()
    log = LogMonitor(recorder, lambda _: None)
    for path in [b"mcp/client/a.py"] * 9 + [b"other.py"]:
        log.take(
            b'Traceback (most recent call last):\n  File "%b", line 1, in f\n    g()\n' % path
            + b"RuntimeError: Attempted to exit cancel scope in a different task\n"
        )
    log.close()
    assert [(one.count, "other.py" in one.incident.excerpt) for one in recorded] == [
        (9, False),
        (1, True),
    ]


def test_a_traceback_that_shows_no_known_trigger_never_loses_all_its_text():
    recorder, recorded = serving()
    log = LogMonitor(recorder, lambda _: None)
    for _ in range(5):
        log.take(
            b'Traceback (most recent call last):\n  File "other.py", line 1, in f\n    g()\n'
            b"RuntimeError: Attempted to exit cancel scope in a different task\n"
        )
        log.end_lifetime()
    assert [one.incident.excerpt[:9] for one in recorded] == ["Traceback"] * 3 + ["RuntimeEr"] * 2


def test_a_wait_does_not_count_time_in_which_we_did_not_run(monkeypatch):
    hours, answers = iter(range(0, 360_000, 3600)), iter([False, False, False, True])
    monkeypatch.setattr(clock, "now", lambda: next(hours))
    assert anyio.run(until, lambda: next(answers), 5)
    assert not anyio.run(until, lambda: False, 0.1)
