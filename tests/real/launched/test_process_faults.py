import pytest

from tests.harness import soak

pytestmark = [pytest.mark.vllm, pytest.mark.full]

SIGNALS = """
duration = "50s"
users = 8
workloads = { chat = 1 }
faults = [
  { name = "freeze-worker", at = "1s", lasts = "2s" },
  { name = "freeze-engine", at = "2s" },
  { name = "kill-api", at = "25s" },
  { name = "term-api", at = "28s" },
  { name = "term-engine", at = "31s" },
  { name = "kill-worker", at = "34s" },
  { name = "term-worker", at = "37s" },
]
"""


def test_every_signal_takes_effect_and_the_known_defects_come_out(tmp_path):
    (tmp_path / "signals.toml").write_text(SIGNALS)
    server = ["vllm", "serve", "--distributed-executor-backend", "mp"]
    run = soak(tmp_path, "signals.toml", "--standin", "--", *server, timeout=2400)

    # On SIGTERM, 0.36.0 stops its engine and then waits for streams that can never end.
    assert run.signatures("error") <= {"aftermath:clients-left-hanging@term-api"}, run.output
    assert list(run.verdict["faults"].values()) == [1] * 7
    assert run.totals["engine_deaths"] == run.totals["injected_deaths"] >= 4
    assert run.signatures() >= {
        "aftermath:orphans@kill-api",
        "aftermath:exit-status-0@kill-worker",
        "health:ok-while-frozen@freeze-engine",
    }
