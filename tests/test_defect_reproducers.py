import socket
import subprocess
import sys

from tests.harness import ROOT


def test_a_server_that_is_down_shows_no_defect():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        argv = [sys.executable, ROOT / "examples/vllm_defects.py", url, "repeated-prompt"]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 2
    assert "ConnectionRefusedError" in done.stderr
