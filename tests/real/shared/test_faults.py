import pytest

from chaos.events import QuietPoint
from chaos.store.journal import read_journal
from tests.harness import soak

pytestmark = pytest.mark.vllm

HARMLESS = """
duration = "25s"
users = 12
workloads = { chat = 2, completions = 1 }
faults = [
  { name = "disconnect-fin" },
  { name = "disconnect-rst" },
  { name = "half-close", share = 0.1 },
  { name = "slow-reader", share = 0.05, lasts = "1s" },
  { name = "stalled-reader", share = 0.05, lasts = "1s" },
  { name = "trickled-upload", share = 0.05, lasts = "1s" },
  { name = "drop-all", at = "1s" },
  { name = "stall-all-readers", at = "2s", lasts = "1s" },
  { name = "connection-storm", at = "3s", lasts = "1s" },
  { name = "freeze-api", at = "4s", lasts = "1s" },
  { name = "freeze-engine", at = "5s", lasts = "1s" },
]
"""


def test_real_vllm_comes_through_every_harmless_fault_and_lets_go(vllm, tmp_path):
    if vllm.pid is None:
        pytest.skip("needs the server's pid")
    (tmp_path / "harmless.toml").write_text(HARMLESS)
    target = ["--url", vllm.url, "--pid", vllm.pid, "--server-log", vllm.log]
    run = soak(tmp_path, "harmless.toml", "--seed", "1", *target, timeout=300)

    assert run.status == 0, run.output
    assert len(run.verdict["faults"]) == 11
    assert all(run.verdict["faults"].values())
    points = [e for e in read_journal(run.folder / "journal.sqlite") if isinstance(e, QuietPoint)]
    assert [(p.drop, p.state) for p in points] == [(d, "idle") for d in (None, "stream", "plain")]
