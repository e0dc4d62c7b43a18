"""The load's side of the tests. Importing Locust patches the process, so it has its own."""

import pickle
import socket
import sys
import time
import traceback
from contextlib import suppress
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock, patch

from locust.env import Environment  # isort: skip
import gevent
from gevent.monkey import get_original
from locust.argument_parser import default_args_dict, get_parser
from msgspec.structs import replace

from chaos.core.recorded_request import RecordedRequest
from chaos.load import arrivals as arrivals_module
from chaos.load import lag as lag_module
from chaos.load import limiter as gate_module
from chaos.load import table
from chaos.load import traffic as traffic_module
from chaos.load.arguments import Arguments, add_arguments
from chaos.load.connection import Route
from chaos.load.flight_recorder import FlightRecorder
from chaos.load.lag import LagMeter
from chaos.load.limiter import Limiter
from chaos.load.resend import resend
from chaos.load.time_slices import TimeSlices
from chaos.load.traffic import Abandon, Traffic
from chaos.state.symptoms import Symptom
from chaos.wire import Attempt, Pace, Recall
from chaos.workloads import Workload
from tests.harness import no_files_left

OPEN = Pace(1, users=None)
traffic_module._PAUSE_AFTER_FAILURE = 0
# A busy test machine must not cost a test its one sample.
lag_module._PUNCTUAL = 0.9


def _traffic(plan):
    environment = Environment()
    environment.create_local_runner().greenlet.kill()
    traffic = Traffic(plan, environment, 0, LagMeter(), count())
    traffic.set_pace(OPEN)
    return traffic, environment.stats


def _settle():
    for _ in range(3):
        gevent.idle()


def run(plan, requests=None, sessions=1, meanwhile=None):
    """One user sends `requests`, or else the plan's workloads. Gives a batch and Locust's rows."""
    traffic, stats = _traffic(plan)
    if requests:
        script = Workload(plan.profile, {})
        script.name = "script"
        traffic._mix.session = lambda *_: (script, (request for request in requests))
    connection = traffic.new_connection()
    helpers = [gevent.spawn(traffic.lag.run)]
    if meanwhile:
        helpers.append(gevent.spawn(globals()[meanwhile], traffic))
    try:
        for _ in range(sessions):
            with suppress(Abandon):
                gevent.spawn(_session, traffic, connection).get()
    finally:
        gevent.killall(helpers)
        connection.close()
    rows = {
        method: (entry.num_requests, entry.num_failures, entry.max_response_time)
        for (_, method), entry in stats.entries.items()
    }
    return replace(traffic.take_batch(), lag=traffic.lag.take_worst()), rows | {
        "total": stats.total.num_requests
    }


def resent(plan, question):
    """The requests as the flight recorder then has them, by name."""
    traffic, errors = _traffic(plan)[0], []
    resend(traffic, question, errors.append)
    assert not errors
    recalled = traffic.flight_recorder.recall(Recall(0, 600, 0, 99, 2**20), time.monotonic())
    return {request.name: request for request in recalled}


def run_without_files(plan, requests):
    with no_files_left():
        return run(plan, requests)


def _session(traffic, connection):
    with suppress(Abandon):
        traffic.run_session(connection)
    # Where a stray Abandon would land.
    _settle()


def _await_token(traffic):
    while not any(e.last_progress > e.started for e in traffic._in_flight):
        gevent.sleep(0.001)


def block_the_loop(traffic):
    """For longer than the stall timeout. The peer goes on once the second socket arrives."""
    _await_token(traffic)
    get_original("time", "sleep")(traffic._plan.timeouts.stall + 0.1)
    gevent.sleep(0.01)
    signal = traffic.new_connection()
    signal.open()
    signal.close()


def latencies(late, started, submitted, tokens):
    """What a meter with these late ticks makes of a request's times."""
    meter = LagMeter()
    for due, came in late:
        meter.note_late(due, came)
    first_token, gaps = meter.latencies(started, submitted, tokens)
    return first_token, list(gaps)


def late_read(clock_step=0):
    """When a byte was sent, when it is said to have come, and when the read began."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as ours,
        listener.accept()[0] as theirs,
        patch.object(arrivals_module, "_PLAUSIBLE", 60),
    ):
        arrivals_module.ask_for_stamps(ours)
        buffer = memoryview(bytearray(8))

        def read_late(step):
            sent = time.monotonic()
            theirs.sendall(b"x")
            gevent.sleep(0.25)
            began = time.monotonic()
            with patch.object(time, "time", lambda now=time.time: now() + step):
                return sent, arrivals_module.read_stamped(ours._sock, buffer)[1], began

        # The kernel takes a moment to start stamping, and a step tests nothing until it has.
        for _ in range(20):
            sent, told, began = read_late(0)
            if told < began:
                break
        return read_late(clock_step) if clock_step else (sent, told, began)


def run_with_slow_lookup(plan, requests, seconds):
    def addresses(route, look_up=Route.addresses):
        gevent.sleep(seconds)
        return look_up(route)

    with patch.object(Route, "addresses", addresses):
        return run(plan, requests)


def progress_of_an_open_stream(plan, request):
    """The batch while the stream is open, once it tells of progress. Then the user leaves."""
    traffic, _ = _traffic(plan)
    script = Workload(plan.profile, {})
    script.name = "script"
    traffic._mix.session = lambda *_: (script, (one for one in [request]))
    user = gevent.spawn(_session, traffic, traffic.new_connection())
    for _ in range(30_000):
        traffic.check_open_streams()
        if (batch := traffic.take_batch()).last_progress:
            break
        gevent.sleep(0.001)
    user.kill()
    return batch


def work_in_slices(users):
    """Each takes longer than a slice. Gives the user and the loop's iteration, as they ran."""
    slices, loop, ran = TimeSlices(), gevent.get_hub().loop, []

    def work(user):
        slices.wait()
        ran.append((user, loop.iteration))
        get_original("time", "sleep")(max(0, slices._ends - time.monotonic()) + 0.001)

    gevent.joinall([gevent.spawn(work, user) for user in range(users)], raise_error=True)
    return ran


def abandon_twice(traffic):
    _await_token(traffic)
    for number in (2, 3):
        traffic.set_pace(Pace(number, users=0, abandon_in_flight=True))


def admitted_after(steps, users):
    """A step is a Pace, "leave" or "kill". Gives the number admitted so far after each."""
    limiter, admitted, counts = Limiter(1), [], []
    waiting = [
        gevent.spawn(lambda: admitted.append(limiter.user_queue.enter())) for _ in range(users)
    ]
    _settle()
    for step in steps:
        if step == "leave":
            limiter.leave()
        elif step == "kill":
            next(user for user in waiting if not user.dead).kill()
        else:
            limiter.set_pace(step)
        _settle()
        counts.append(len(admitted))
    gevent.killall(waiting)
    return counts


def arrivals(seed, rate, count, users):
    """On a simulated clock: the times of `count` arrivals, the admitted and the undelivered."""
    limiter, admitted, times = Limiter(seed), [], [0.0]
    limiter.set_pace(Pace(1, users=None, rate=rate))
    waiting = [
        gevent.spawn(lambda: admitted.append(limiter.user_queue.enter())) for _ in range(users)
    ]
    _settle()

    def wait(seconds):
        if len(times) > count:
            raise gevent.GreenletExit
        times.append(times[-1] + seconds)

    limiter._pace_changed = SimpleNamespace(clear=lambda: None, wait=wait)
    gate_module.time = SimpleNamespace(monotonic=lambda: times[-1])
    try:
        gevent.spawn(limiter.run_arrivals).get()
    finally:
        gate_module.time = time
    _settle()
    gevent.killall(waiting)
    return times, len(admitted), [limiter.take_undelivered(), limiter.take_undelivered()]


def table_sizes_after(seconds):
    stats = Environment().stats
    entry = stats.get("chat", "POST")
    for second in range(seconds):
        stats.history.append({"time": second})
        entry.num_reqs_per_sec[second] = stats.total.num_fail_per_sec[second] = 1
        table.trim(stats)
    return stats.history, entry.num_reqs_per_sec, stats.total.num_fail_per_sec


def parse(argv, posted=None):
    """Our options, Locust's, and the names of those that Locust has without us."""
    parser = get_parser(default_config_files=[])
    add_arguments(parser)
    parsed = parser.parse_args(argv)
    arguments = Arguments(parsed)
    vars(parsed).update(posted or {})
    return arguments.options(parsed.host, {}), vars(parsed), set(default_args_dict())


def recalled(sizes):
    """The sizes of what a bundle gets, after requests of these sizes have ended one by one."""
    recorder = FlightRecorder()
    for at, size in enumerate(sizes, 1):
        exchange = Mock(socket_fault=None, response=SimpleNamespace(is_kept=False))
        recorder.begin(exchange, RecordedRequest(f"0-0-{at}-0", "w", "/", "x" * size, at))
        recorder.end(exchange, Attempt("", "w", "", at, at, at, "complete"), [Symptom("ok", "ok")])
    asked = Recall(0, len(sizes), 0, 4096, 8 * 2**20)
    return [len(request.body) for request in recorder.recall(asked, len(sizes))]


def serve():
    while True:
        name, args, kwargs = pickle.load(sys.stdin.buffer)
        try:
            reply = None, globals()[name](*args, **kwargs)
        except BaseException:
            reply = traceback.format_exc(), None
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        serve()
