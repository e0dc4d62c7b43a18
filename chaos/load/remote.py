"""A Locust worker that needs no locustfile. Its arguments: the master's address, maybe `stay`."""

import os
import signal
import sys

from locust.env import Environment  # isort: skip  (it patches the standard library)
import gevent
from locust.log import setup_logging

from chaos.config.workers import parse_address, worker_command
from chaos.core.options import TOKEN_VARIABLE
from chaos.load.cluster.worker import Worker
from chaos.load.link import logger
from chaos.load.locust_hooks import HOOKS
from chaos.load.user import SoakUser
from chaos.util.terminal import survive_hangup

# After this many seconds of silence it starts afresh, for a master that was restarted.
_PATIENCE = 15.0

master, stay = parse_address(sys.argv[1], "The master's address"), "stay" in sys.argv[2:]
setup_logging("ERROR")
logger.setLevel("INFO")
survive_hangup()
for number in (signal.SIGINT, signal.SIGTERM):
    gevent.signal_handler(number, gevent.kill, gevent.getcurrent(), KeyboardInterrupt)
environment, again = Environment(user_classes=[SoakUser]), False
try:
    logger.info("Waiting for the master at %s", master)
    runner = environment.create_worker_runner(*master)
    worker = Worker(runner, os.environ.get(TOKEN_VARIABLE, ""), _PATIENCE, HOOKS.set_sender)
    logger.info("Connected, as worker %d", runner.worker_index)
    runner.greenlet.join()
    again = worker.has_lost_master or (stay and not environment.process_exit_code)
except ConnectionError:
    again = True
except (KeyboardInterrupt, SystemExit):  # Locust turns the first into the second while it waits.
    pass
environment.events.quitting.fire(environment=environment, reverse=True)
if connected := environment.runner:
    connected.client.close(linger=1000)  # type: ignore[attr-defined]
    connected.client.socket.context.term()  # type: ignore[attr-defined]
if again:
    argv = worker_command(master, stay)
    os.execv(argv[0], argv)
# A socket that never connected would hold up Python's own exit.
os._exit(environment.process_exit_code or 0)
