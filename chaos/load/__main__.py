"""Locust as `vllm-chaos soak` starts it.

Its arguments are the number of their shared socket and, for a master, the numbers of local and
remote workers, its host and its port. Locust is used as a library here, so that no locust.conf of
the user's can change the run.
"""

import os
import secrets
import sys

from locust import stats  # isort: skip  (it patches the standard library, so it comes first)
from gevent import socket
from locust.env import Environment
from locust.log import setup_logging
from locust.runners import Runner

from chaos.config.workers import Address
from chaos.core.options import TOKEN_VARIABLE
from chaos.load.cluster.local import local_workers
from chaos.load.cluster.relay import Relay
from chaos.load.link import Link
from chaos.load.locust_hooks import HOOKS
from chaos.load.user import SoakUser


def run_alone(environment: Environment, channel: socket.socket) -> None:
    runner = environment.create_local_runner()
    link = Link(channel, environment.stats, lambda link: HOOKS.new_sender(environment, link))
    if plan := link.wait_for_plan():
        _run(runner, link, plan.users)


def run_as_master(
    environment: Environment, channel: socket.socket, local: int, remote: int, address: Address
) -> None:
    runner = environment.create_master_runner(*address)
    # With no port of the user's choosing, only our own workers can know the token.
    token = os.environ.get(TOKEN_VARIABLE, "") if address.port else secrets.token_hex()
    relay = Relay(runner, token)
    link = Link(channel, environment.stats, relay.open)
    host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(address.host, address.host)
    with local_workers(local, Address(host, runner.server.port), token):
        if (plan := link.wait_for_plan()) and relay.gather(local + remote):
            _run(runner, link, plan.users)
        else:
            runner.quit()


def _run(runner: Runner, link: Link, users: int) -> None:
    runner.start(users, spawn_rate=users)
    link.closed.wait()
    runner.quit()
    stats.print_stats(runner.stats, current=False)
    stats.print_percentile_stats(runner.stats)
    stats.print_error_report(runner.stats)


setup_logging("ERROR")
environment = Environment(user_classes=[SoakUser])
# Only the web UI reads the cache, whose twenty copies of each row take hours to reach their size.
environment.stats = stats.RequestStats(use_response_times_cache=False)
parts = environment, socket.socket(fileno=int(sys.argv[1]))
match sys.argv[2:]:
    case [local, remote, host, port]:
        run_as_master(*parts, int(local), int(remote), Address(host, int(port)))
    case _:
        run_alone(*parts)
