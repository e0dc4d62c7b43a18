"""Ties a run to the life cycle of the `locust` command, which starts the controller."""

import gc
import signal
import subprocess
import sys
import time
from argparse import Namespace
from collections import Counter
from functools import partial
from typing import Any

import gevent
from flask import has_request_context, request
from gevent import socket
from locust import events
from locust.env import Environment
from locust.runners import MasterRunner, WorkerRunner

from chaos import wire
from chaos.config.scenario_file import DEFAULT_SCENARIO, load_scenario
from chaos.config.shape import peak_users
from chaos.evaluate.verdict import BAD_USAGE, EXIT_STATUS
from chaos.load.arguments import Arguments, add_arguments, worker_token
from chaos.load.cluster.relay import Relay
from chaos.load.cluster.worker import Worker
from chaos.load.link import Link, logger
from chaos.load.panel import Panel
from chaos.load.sender import Sender
from chaos.load.table import OURS
from chaos.util import heap
from chaos.util.errors import UsageError
from chaos.util.plugins import load_plugins
from chaos.util.terminal import survive_hangup
from chaos.util.text import printable

# Locust's timer counts from gevent's cached time, so it fires early by any work done before it.
_TIMER_SLACK = 10.0
# As long as Locust's own workers wait for a silent master.
_WORKER_PATIENCE = 60.0


class LocustHooks:
    """One Start and Stop is one run, with one controller."""

    def __init__(self) -> None:
        self.link: Link | None = None
        # What this process's users send through.
        self.sender: Sender | None = None
        self._relay: Relay | None = None
        self._panel: Panel | None = None
        self._controller: subprocess.Popen[bytes] | None = None
        self._locust_timer_at: float | None = None
        self._stopping = False
        self._arguments: Arguments

    def set_sender(self, sender: Sender | None) -> None:
        self.sender = sender

    def new_sender(self, environment: Environment, link: Link) -> Sender:
        self.sender = Sender(environment, link.send)
        return self.sender

    def listen(self) -> None:
        listeners: list[tuple[Any, Any]] = [
            (events.init_command_line_parser, add_arguments),
            (events.init, self._on_init),
            (events.test_start, self._on_start),
            (events.test_stopping, self._on_stop),
            (events.quitting, self._on_quit),
            (events.user_error, self._on_user_error),
            (events.request, self._on_request),
        ]
        for hook, listener in listeners:
            hook.add_listener(listener)
        gevent.spawn(_keep_heap_tidy)

    def _on_user_error(self, exception: Exception, **_: object) -> None:
        if self.sender:
            self.sender.report_crash(exception, "locustfile")

    def _on_request(self, exception: object = None, context: object = None, **request: Any) -> None:
        if exception is not None and context is not OURS and self.sender:
            name = f"{request.get('request_type')} {request.get('name')}"
            seconds = (request.get("response_time") or 0) / 1000
            self.sender.note_own_failure(name, seconds, exception)

    def _on_init(self, environment: Environment, **_: object) -> None:
        parsed = environment.parsed_options
        assert parsed is not None
        survive_hangup()
        if isinstance(environment.runner, WorkerRunner):
            Worker(environment.runner, worker_token(), _WORKER_PATIENCE, self.set_sender)
            return
        if isinstance(environment.runner, MasterRunner):
            self._relay = Relay(environment.runner, worker_token())
        self._arguments = Arguments(parsed)
        # Python would raise it in whichever greenlet runs, perhaps the one that awaits the verdict.
        _interrupt_on(signal.SIGINT)
        if environment.web_ui and environment.web_ui.app:
            environment.web_ui.app.before_request(lambda: _forget_emptied_run_time(parsed))
            self._panel = Panel(environment.web_ui, parsed.web_base_path)
            parsed.num_users = parsed.num_users or _users_of_scenario(parsed)
            if parsed.autostart:
                # Or the imports would count toward -t, and might end the run before it starts.
                gevent.get_hub().loop.update_now()
                # Until there is a verdict: a run that never began is no pass.
                environment.process_exit_code = EXIT_STATUS["inconclusive"]
            return
        # Before Locust starts its timer, so that waiting for the server takes none of the run.
        parsed.num_users = self._await_plan(environment).users
        parsed.spawn_rate = parsed.spawn_rate or 100

    def _await_plan(self, environment: Environment) -> wire.Plan:
        """Exits if the run ends before it has one."""
        # Locust sets its own handler only later.
        on_sigterm = _interrupt_on(signal.SIGTERM)
        try:
            link = self._begin(environment)
            if link and (plan := link.wait_for_plan()) and self._gather_workers(environment):
                on_sigterm.cancel()
                return plan
        except KeyboardInterrupt:
            environment.process_exit_code = EXIT_STATUS["inconclusive"]
        self._finish(environment, ask=True)
        sys.exit(environment.process_exit_code)

    def _gather_workers(self, environment: Environment) -> bool:
        """Locust's own wait would go on after the controller has given up."""
        parsed = environment.parsed_options
        assert parsed is not None
        return not self._relay or self._relay.gather(
            parsed.expect_workers, parsed.expect_workers_max_wait or None
        )

    def _on_start(self, environment: Environment, **_: object) -> None:
        assert environment.parsed_options is not None
        if isinstance(environment.runner, WorkerRunner):
            return
        run_time = environment.parsed_options.run_time
        self._locust_timer_at = time.monotonic() + run_time if run_time else None
        self._stopping = False
        link = self.link if environment.parsed_options.headless else self._begin(environment)
        gevent.spawn(self._stop_locust_after, link, environment)

    def _begin(self, environment: Environment) -> Link | None:
        self.link = self._controller = self.sender = None
        if self._panel:
            self._panel.begin_run()
        try:
            options = self._arguments.options(environment.host, _mix_of(environment))
        except UsageError as error:
            logger.error("%s", printable(str(error)))
            if self._panel:
                self._panel.error = printable(str(error))
            environment.process_exit_code = BAD_USAGE
            return None
        ours, theirs = socket.socketpair()
        with theirs:
            self._controller = subprocess.Popen(
                [sys.executable, "-P", "-m", "chaos.run", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        make_load = self._relay.open if self._relay else partial(self.new_sender, environment)
        self.link = Link(ours, environment.stats, make_load)
        self.link.send(wire.Begin(options))
        if self._panel:
            self._panel.link = self.link
        return self.link

    def _stop_locust_after(self, link: Link | None, environment: Environment) -> None:
        if link:
            link.closed.wait()
        if link is self.link and not self._stopping and environment.runner:
            assert environment.parsed_options is not None
            if environment.parsed_options.headless:
                environment.runner.quit()
            else:
                environment.runner.stop()

    def _on_stop(self, environment: Environment, **_: object) -> None:
        # Locust's timer also counts the waits for the server, so the controller's clock decides.
        timer_at, self._locust_timer_at = self._locust_timer_at, None
        is_due = timer_at is not None and time.monotonic() >= timer_at - _TIMER_SLACK
        by_stop_button = has_request_context()
        self._finish(environment, ask=by_stop_button or not is_due)
        if self._relay:
            self._relay.master.end_ramp()

    def _on_quit(self, environment: Environment, **_: object) -> None:
        self._finish(environment, ask=True)

    def _finish(self, environment: Environment, ask: bool) -> None:
        self._stopping = True
        if not (self.link and self._controller):
            return
        if ask:
            self.link.ask_to_stop()
        while not self.link.closed.is_set():
            try:
                self.link.closed.wait()
            except KeyboardInterrupt:
                self.link.ask_to_stop()
        status = self._controller.wait()
        if status < 0:
            logger.error("The controller was killed by signal %d, so there is no verdict.", -status)
        environment.process_exit_code = EXIT_STATUS["inconclusive"] if status < 0 else status


def _keep_heap_tidy() -> None:
    # A full collection would otherwise block the event loop to walk every module.
    gc.freeze()
    while True:
        gevent.sleep(heap.INTERVAL)
        heap.tidy()


def _interrupt_on(number: signal.Signals) -> Any:
    return gevent.signal_handler(number, gevent.kill, gevent.getcurrent(), KeyboardInterrupt)


def _forget_emptied_run_time(parsed: Namespace) -> None:
    """Locust keeps the last run time among its options, though it sets no timer for it."""
    if request.path.endswith("/swarm") and not request.form.get("run_time"):
        parsed.run_time = None


def _users_of_scenario(parsed: Namespace) -> int | None:
    """To fill in the form, which would otherwise offer one user."""
    try:
        load_plugins(parsed.plugin or ())
        scenario = load_scenario(parsed.scenario or DEFAULT_SCENARIO)
    except UsageError as error:
        logger.error("%s", printable(str(error)))
        sys.exit(BAD_USAGE)
    return peak_users(scenario)


def _mix_of(environment: Environment) -> dict[str, float]:
    mix: Counter[str] = Counter()
    for user in environment.user_classes:
        workloads = getattr(user, "workloads", {})
        for name, weight in workloads.items():
            mix[name] += user.weight * weight / sum(workloads.values())
    return dict(mix)


HOOKS = LocustHooks()
HOOKS.listen()
