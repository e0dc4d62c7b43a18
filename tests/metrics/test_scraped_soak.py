"""A real Prometheus scrapes a soak of the mock, which unlike the shared vLLM may die."""

import time

import pytest

from chaos.target.address import free_port
from chaos.target.processes import ProcessTree
from tests.harness import mock_command, soaking, wait_until
from tests.metrics.boards import View
from tests.metrics.fake_grafana import TOKEN, fake_grafana
from tests.metrics.prometheus import prometheus

SCENARIO = """
duration = "5m"
users = 4
workloads = { chat = 1 }
faults = [{ name = "kill-engine", at = "1s" }]
"""


@pytest.mark.slow
def test_deaths_and_recovery_reach_the_panels_the_alerts_and_grafana(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAFANA_TOKEN", TOKEN)
    (tmp_path / "kill.toml").write_text(SCENARIO)
    port, mock_port, since = free_port(), free_port(), time.time()
    jobs = {"vllm-chaos": f"127.0.0.1:{port}", "vllm": f"127.0.0.1:{mock_port}"}
    mock = [word.replace("{port}", str(mock_port)) for word in mock_command()]
    with prometheus(tmp_path, jobs) as server, fake_grafana() as grafana:
        options = ["--metrics-port", port, "--grafana-url", grafana.url]
        with soaking(tmp_path, "kill.toml", *options, "--", *mock) as run:
            run.wait_for("kill-engine is over")
            wait_until(lambda: server.now("vllm_chaos_faults_total == 1"))
            assert View(server, since).answer() == "Not yet: passing so far"
            for engine in ProcessTree(run.process.pid).with_role("engine"):
                engine.kill()
            wait_until(lambda: run.output.count("The server is back") == 2)
            run.process.terminate()
            assert run.finish().status == 1, run.output
        wait_until(lambda: server.now('ALERTS{alertname="VllmUnplannedDeath"}'))
        server.await_next_round()
        view = View(server, since)

        assert view.answer() == "No: failed"
        assert view.of("overview", "Unplanned") == {"deaths": [1], "hangs": [0]}
        assert view.of("overview", "Leaks and drift") == view.of("health", "asyncio tasks") == {}
        deaths = view.of("faults", "Engine deaths by cause")
        origins = {legend.split()[1]: values for legend, values in deaths.items()}
        assert origins == {"(injected)": [1], "(unplanned)": [1]}
        recovery = view.of("faults", "Mean time to recover")
        assert recovery.keys() == view.of("faults", "p95 time to recover").keys()
        assert recovery.keys() == {"kill-engine", "unplanned"}
        (row,) = run.verdict["recovery"]
        assert recovery["kill-engine"] == [pytest.approx(row["seconds_to_token"]["mean"])]
        assert set(view.of("faults", "Faults")["kill-engine"]) == {0, 1}
        assert sum(map(sum, view.of("faults", "Unplanned deaths").values())) == 1
        assert server.now("last_over_time(replica:vllm_chaos_engine_deaths:rate1h[1m]) > 0")

    fault, outage = grafana.annotations
    assert fault["tags"][:3] == ["vllm-chaos", "kill-engine", f"run:{view.variables['run']}"]
    assert 1000 * since < fault["time"] < fault["timeEnd"] < outage["time"] < 1000 * time.time()
    assert outage["text"].startswith("Unplanned outage (death)")
    kept = [path.read_bytes() for path in run.files]
    assert not any(TOKEN.encode() in data for data in [*kept, run.output.encode()])
