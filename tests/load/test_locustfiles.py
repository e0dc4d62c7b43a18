"""What a locustfile or a plugin does by itself counts too."""

import pytest

from tests.harness import LOCUST, mock_command, soak, started
from tests.load.locust_command import url_of
from tests.mock.harness import in_thread
from tests.run.servers import QUICK

pytestmark = pytest.mark.slow
STREAM = """
from locust import HttpUser, constant, task
from chaos.load.user import ChaosUser

class Stream(ChaosUser):
    workloads = {"chat": 1}
"""
RAISES = """
    @task
    def mine(self):
        raise KeyError("mine")
"""
PLAIN = """
class Plain(HttpUser):
    wait_time = constant(0.05)

    @task
    def look(self):
        self.client.get("%s")
"""
PLUGIN = """
from chaos.workloads import Request, Workload

class Fussy(Workload):
    name, summary = "fussy", "Its check raises."

    def session(self, rng):
        body = {"prompt": "Hello", "max_tokens": 4}
        yield Request("/v1/completions", body, verify=lambda answer: 1 / 0)
"""


@pytest.mark.parametrize(
    ("addition", "status", "reason"),
    [
        (RAISES, 3, "The locustfile crashed: KeyError: 'mine'"),
        (PLAIN % "/nowhere", 1, "The locustfile's own request GET /nowhere failed: 404"),
        (PLAIN % "/health", 0, ""),
    ],
    ids=["raises", "fails", "sound"],
)
def test_a_locustfiles_own_tasks_are_judged(tmp_path, addition, status, reason):
    (tmp_path / "mine.py").write_text(STREAM + addition)
    options = ["--headless", "-u", 4, "-t", 3, "--out", "run", "--metrics-port", 0]
    with (
        in_thread(token_interval="1ms") as mock,
        started([*LOCUST, "-f", "mine.py", "-H", url_of(mock), *options], tmp_path) as run,
    ):
        run.process.wait(120)
    assert run.status == status, run.output
    assert reason in " ".join(run.verdict["reasons"])


def test_a_request_whose_check_raises_still_gets_its_outcome(tmp_path):
    (tmp_path / "fussy.py").write_text(PLUGIN)
    options = ["--plugin", "fussy.py", "--workloads", "fussy", "--faults", "none"]
    run = soak(tmp_path, *QUICK, *options, "--", *mock_command())
    assert run.status == 3, run.output
    assert "ZeroDivisionError" in run.verdict["reasons"][0]
    assert run.totals["requests"] == run.totals["ok"] > 0
