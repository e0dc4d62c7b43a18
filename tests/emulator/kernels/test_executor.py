"""Runs the tests in inside/ in a process of their own, because they patch torch and Triton."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.vllm

INSIDE = Path(__file__).parent / "inside"


@pytest.mark.parametrize(
    "path", sorted(INSIDE.glob("check_*.py")), ids=lambda path: path.stem.removeprefix("check_")
)
def test_executor(path, tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRITON_CACHE_DIR": str(tmp_path)}
    options = ["-q", "-W", "default", "-p", "no:cacheprovider", "--tb=short"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, str(path)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5000:]
