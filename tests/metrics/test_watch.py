"""`vllm-chaos watch` beside a mock, whose users the tests play."""

import signal
import sys
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from chaos.target.address import free_port
from tests.harness import CLI, clean_env, started, wait_until
from tests.metrics.prometheus import promtool
from tests.metrics.scraping import metrics_url, scrape
from tests.run.servers import attachable

pytestmark = pytest.mark.slow
KEY = "sk-made-up-for-tests"


@contextmanager
def watching(tmp_path, *options):
    folder = tmp_path / "watch"
    folder.mkdir()
    argv = [*CLI, "watch", "--metrics-port", "0", *options]
    with started(argv, folder, clean_env(VLLM_API_KEY=KEY)) as run:
        yield run
    assert [path.name for path in folder.iterdir()] == ["output.txt"]


def use(url, tokens=8, timeout=30):
    with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=timeout) as client:
        body = {"model": "mock", "prompt": "Hi", "max_tokens": tokens, "ignore_eos": True}
        with suppress(httpx.TransportError):
            client.post("/v1/completions", json=body | {"stream": True})


def stop(run):
    run.process.send_signal(signal.SIGTERM)
    assert run.finish().status == 0, run.output


def test_it_waits_for_the_server_and_counts_errors_and_deaths_across_restarts(tmp_path):
    port, log = str(free_port()), tmp_path / "output.txt"
    url = f"http://127.0.0.1:{port}"
    log.touch()
    key_file = tmp_path / "key"
    key_file.write_text("the-first-key")

    def serve(*options):
        return started(
            [sys.executable, "-u", "-m", "chaos.mock", "--port", port, *options], tmp_path
        )

    with watching(tmp_path, "--url", url, "--server-log", log, "--api-key-file", key_file) as run:
        run.wait_for("Waiting for one")
        metrics = metrics_url(run)
        assert scrape(metrics)("engine_deaths_total") == scrape(metrics)("server_up") == 0

        with serve("--defect", "cancelled-error-logged", "--defect", "engine-death:1"):
            run.wait_for("Serving")
            use(url)
            wait_until(lambda: scrape(metrics)("cancelled_errors_total", kind="unplanned") == 1)
            use(url)
            run.wait_for("Engine death (unplanned): ")
        assert scrape(metrics)("server_down", injected="false") == 1
        key_file.write_text("the-second-key")
        with serve("--model", f"another-{KEY}", "--api-key", "the-second-key"):
            run.wait_for("The server is back")
            run.wait_for("Serving another-[redacted]")
            now, text = scrape(metrics), httpx.get(metrics, trust_env=False).text
            commands = [" ".join(p.cmdline()) for p in psutil.Process(run.process.pid).children()]
            stop(run)
    assert now("engine_deaths_total", cause="cuda-illegal-access", injected="false") == 1
    assert now("engine_deaths_total") == now("server_up") == now("run_info", mode="watch") == 1
    assert (now("requests_total"), now("load_expected"), now("verdict")) == (0, 0, None)
    assert not any("chaos.load" in command or "locust" in command for command in commands)
    assert KEY not in text + run.output
    assert "Deaths: 1. Hangs: 0." in run.output
    promtool("check", "metrics", text=text)


def test_it_notices_a_hang_behind_a_good_health_check(tmp_path):
    with attachable(tmp_path, "--defect", "hang") as mock:
        use(mock.url, timeout=1)
        (tmp_path / "brief.toml").write_text('timeouts = { stall = "3s", slow_start = "3s" }')
        with watching(tmp_path, tmp_path / "brief.toml", "--url", mock.url) as run:
            run.wait_for("while /health said 200")
            now = scrape(metrics_url(run))
            stop(run)
        assert mock.process.poll() is None
    assert now("server_hung_but_healthy") == now("outages_total", kind="hang") == 1
    assert "CancelledErrors: not observed." in run.output.splitlines()[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_it_finds_a_leak_under_other_peoples_traffic(tmp_path):
    scenario = tmp_path / "quick.toml"
    scenario.write_text('leaks = { warm_up = "100ms", interval = "50ms" }')
    with (
        attachable(tmp_path, "--defect", "fd-leak") as mock,
        watching(tmp_path, scenario, *mock.options("pid")) as run,
    ):
        wait_until(lambda: use(mock.url, tokens=2) or "leak:descriptors:api" in run.output)
        metrics = metrics_url(run)
        wait_until(
            lambda: use(mock.url, 2) or scrape(metrics)("server_growing", figure="descriptors")
        )
        stop(run)
    assert "a request" not in run.output


def test_what_waiting_cannot_mend_is_bad_usage(tmp_path):
    with (
        attachable(tmp_path, "--api-key", "another-key") as mock,
        watching(tmp_path, "--url", mock.url) as run,
    ):
        assert run.finish().status == 2
    assert "refuses the API key" in run.output
