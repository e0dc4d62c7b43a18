import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from chaos.target.emulator import emulator_environment
from chaos.target.processes import ProcessTree
from chaos.target.simulator import simulator_at
from chaos.target.standin import standin_environment
from tests.checks.story import Story

LISTEN = """
import socket, sys
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("environment", "name"),
    [(standin_environment, "standin"), (emulator_environment, "emulator"), (dict, None)],
)
def test_a_simulator_that_runs_already_is_told_by_its_port_or_pid(environment, name):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command, env = [sys.executable, "-c", LISTEN], environment(os.environ)
    with subprocess.Popen(command, env=env, **pipes) as server:
        port = int(server.stdout.readline())
        assert simulator_at(f"http://127.0.0.1:{port}", None) == name
        assert simulator_at("http://127.0.0.1:1", ProcessTree(server.pid)) == name


def test_the_verdict_names_it():
    story = Story()
    story.tell(replace(story.history.load, simulator="standin"))
    assert story.busy().end().simulator.title == "stand-in"
