"""Locust as `vllm-chaos soak` starts it, with the number of their shared socket.

Locust is used as a library here, so that no locust.conf of the user's can change the run.
"""

import sys

from locust import stats  # isort: skip  (it patches the standard library, so it comes first)
from gevent import socket
from locust.env import Environment
from locust.log import setup_logging

from chaos.load.door import DOOR
from chaos.load.link import Link
from chaos.load.user import ChaosUser


class SoakUser(ChaosUser):
    """The conductor chooses its workloads."""


setup_logging("ERROR")
environment = Environment(user_classes=[SoakUser])
runner = environment.create_local_runner()
link = DOOR.link = Link(socket.socket(fileno=int(sys.argv[1])), environment)
if link.wait_for_plan() and link.plan:
    runner.start(link.plan.users, spawn_rate=link.plan.users)
    link.closed.wait()
    runner.quit()
    stats.print_stats(runner.stats, current=False)
    stats.print_percentile_stats(runner.stats)
    stats.print_error_report(runner.stats)
