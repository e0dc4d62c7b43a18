import pytest

from tests.harness import LOCUST, ROOT, started

pytestmark = pytest.mark.vllm


def test_plain_locust_soaks_real_vllm(vllm, tmp_path):
    command = [*LOCUST, "-f", ROOT / "locustfiles" / "stream.py", "-H", vllm.url, "--headless"]
    command += ["-u", "16", "-t", "10s", "--seed", "1", "--out", "run", "--metrics-port", "0"]
    if vllm.log:
        command += ["--server-log", vllm.log, "--pid", vllm.pid]
    with started(command, tmp_path) as run:
        run.finish()

    assert run.status == 0, run.output
    assert run.signatures() == set()
    assert min(run.totals["ok"], run.totals["abandoned"]) > 0
    assert run.totals["cancelled_errors"] == (0 if vllm.log else None)
    assert "TTFT" in run.output
