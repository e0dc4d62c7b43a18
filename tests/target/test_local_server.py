import subprocess
import sys

import pytest

from chaos.core.known_defects import needed_options_in
from chaos.target.local_server import command_at
from chaos.target.processes import ProcessTree
from tests.target.test_simulator import LISTEN


@pytest.mark.parametrize(("program", "is_known"), [("vllm", True), ("proxy", False)])
def test_the_command_of_vllm_is_found_by_its_port_or_pid(tmp_path, program, is_known):
    (tmp_path / program).write_text(LISTEN)
    command = [sys.executable, str(tmp_path / program), "serve", "tiny"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        port = int(server.stdout.readline())
        assert command_at(f"http://127.0.0.1:{port}", None) == command * is_known
        assert command_at("http://127.0.0.1:1", ProcessTree(server.pid)) == command * is_known
        assert command_at(f"http://localhost:{port}", None) == command * is_known
        assert command_at(f"http://127.0.0.2:{port}", None) == []


def test_only_what_a_defect_needs_is_kept_of_a_command():
    command = "vllm serve m --api-key hunter22 --tool_call_parser=openai"
    assert needed_options_in(command.split()) == {"--tool-call-parser openai"}
