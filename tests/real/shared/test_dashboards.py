import time

import httpx
import pytest

from chaos.target.address import free_port
from tests.harness import soaking
from tests.metrics.boards import View, queries
from tests.metrics.fake_grafana import fake_grafana
from tests.metrics.prometheus import prometheus, promtool

pytestmark = pytest.mark.vllm

# This server may not die, so tests/metrics covers the panels for deaths with the mock.
SCENARIO = """
duration = "12s"
users = 8
workloads = { chat = 2, completions = 1 }
faults = [{ name = "disconnect-rst" }, { name = "freeze-engine", at = "9s", lasts = "1s" }]
leaks = { warm_up = "1s", interval = "100ms" }
waivers = [{ signature = "leak:*", reason = "Seconds of warm-up look like one." }]
"""


def test_every_query_has_data_once_prometheus_has_scraped_a_soak(vllm, tmp_path):
    """The soak also has a Grafana that never answers, which must do it no harm."""
    if vllm.pid is None:
        pytest.skip("needs the server's pid")
    (tmp_path / "short.toml").write_text(SCENARIO)
    port, since = free_port(), time.time()
    jobs = {"vllm-chaos": f"127.0.0.1:{port}", "vllm": vllm.url.removeprefix("http://")}
    target = ["--url", vllm.url, "--pid", vllm.pid, "--server-log", vllm.log]
    options = ["--probe-dir", vllm.probe_dir, "--metrics-port", port, "--seed", 1]
    with prometheus(tmp_path, jobs) as server, fake_grafana() as grafana:
        grafana.trouble = "silence"
        options += ["--grafana-url", grafana.url]
        with soaking(tmp_path, "short.toml", *target, *options) as run:
            run.wait_for("Fault freeze-engine", timeout=200)
            text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=30).text
            assert run.finish(300).status == 0, run.output
        assert "1 of 1 annotations did not reach Grafana." in run.output
        promtool("check", "metrics", text=text)
        assert "vllm_chaos_server_memory_bytes{" in text

        server.await_next_round()
        view = View(server, since)
        empty = {title for _, title, query in queries() if not view.run(query)}
        assert {title for title in empty if not title.startswith("GPU")} == set()
        assert view.answer() == "Yes: passed"
        assert max(view.of("health", "Faults")["freeze-engine"]) == 1
        assert view.of("faults", "Engine deaths by cause") == {"none": [0]}
        assert view.of("overview", "CancelledErrors") == {"cancelled": [0]}
