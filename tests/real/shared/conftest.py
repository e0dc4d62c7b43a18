"""One real vLLM for every test in this package. None of them may take it down."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from chaos.target.address import free_port
from chaos.target.probe import probe_environment
from tests.harness import CLI, clean_env, started, wait_until

START_TIMEOUT = 400
SMALL_KV_CACHE = ["--num-gpu-blocks-override", "256"]


@dataclass
class Vllm:
    url: str
    pid: int | None = None
    log: Path | None = None
    probe_dir: Path | None = None


def is_healthy(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).status_code == 200
    except httpx.TransportError:
        return False


@pytest.fixture(scope="package")
def probe_dir():
    # Not under pytest's folders, whose names can be too long for a socket.
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture(scope="package")
def vllm(tmp_path_factory, probe_dir):
    if url := os.environ.get("VLLM_CHAOS_TEST_URL"):
        yield Vllm(url)
        return
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [*CLI, "standin", "--port", port, *SMALL_KV_CACHE]
    env = clean_env(**probe_environment(probe_dir, os.environ), VLLM_ENABLE_RESPONSES_API_STORE="1")
    with started(command, tmp_path_factory.mktemp("vllm"), env) as run:
        wait_until(lambda: run.process.poll() is not None or is_healthy(url), START_TIMEOUT)
        assert run.process.poll() is None, run.output
        yield Vllm(url, run.process.pid, run.output_file, probe_dir)


@pytest.fixture
def vllm_url(vllm):
    return vllm.url
