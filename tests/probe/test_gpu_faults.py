import shutil
import subprocess
import sys

import pytest

from tests.harness import mock_command, soak, wait_until
from tests.probe.harness import fault, toy_server

pytestmark = pytest.mark.anyio


def torch_says(expression):
    """In another process, which keeps torch and CUDA out of pytest's."""
    code = f"import torch; from chaos.probe import gpu; print({expression})"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout


def free_memory():
    return int(torch_says("torch.cuda.mem_get_info()[0]"))


@pytest.fixture
def gpu_toy():
    if not shutil.which("nvidia-smi") or torch_says("torch.cuda.is_available()") != "True\n":
        pytest.skip("needs torch and a GPU")
    with toy_server(TOY_DEVICE="cuda:0") as toy:
        yield toy


@pytest.mark.parametrize("name", ["gpu-illegal-access", "gpu-memory-hog"])
def test_refused_without_a_gpu(toy, name):
    assert "It needs a GPU" in fault(name).why_unavailable(toy.reach())


@pytest.mark.vllm
def test_torch_can_make_a_tensor_over_unmapped_memory():
    assert torch_says("gpu.wild_tensor(torch.device('cpu')).data_ptr()") == "4096\n"


@pytest.mark.vllm
async def test_a_real_illegal_access_fails_the_step(gpu_toy):
    async with gpu_toy.struck_by(fault("gpu-illegal-access")) as (planted,):
        assert planted.text in wait_until(lambda: gpu_toy.state["error"])


@pytest.mark.vllm
async def test_gpu_memory_is_taken_and_given_back(gpu_toy):
    before = free_memory()
    async with gpu_toy.struck_by(fault("gpu-memory-hog", of_free=0.5)):
        assert free_memory() < 0.6 * before
    wait_until(lambda: free_memory() > 0.9 * before, timeout=120)


SURVIVABLE = """
from chaos.faults import FAULTS

class Squeeze(FAULTS["kill-engine"]):
    name, summary, survivable, lasts = "squeeze", "May or may not kill.", True, 1

    async def inject(self, reach):
        return await super().inject(reach) if {kills} else "nothing vital"
"""


@pytest.mark.slow
@pytest.mark.parametrize("kills", [False, True])
def test_a_survivable_fault_does_its_job_whether_or_not_the_server_dies(tmp_path, kills):
    (tmp_path / "squeeze.py").write_text(SURVIVABLE.format(kills=kills))
    options = ["--plugin", "squeeze.py", "--faults", "squeeze", "--duration", "4s"]
    run = soak(tmp_path, *options, "--", *mock_command())
    assert run.status == 0, run.output
    assert run.totals["engine_deaths"] == run.totals["injected_deaths"] == kills
