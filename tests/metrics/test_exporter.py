import socket
from contextlib import closing

import anyio
import httpx
import pytest
from anyio.to_thread import run_sync
from prometheus_client.core import GaugeMetricFamily

from chaos.report import prometheus as module
from chaos.report.prometheus import Exporter, Scrapers
from chaos.util.errors import UsageError
from tests.harness import wait_until
from tests.metrics.scraping import AS_PROMETHEUS, scrape

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Reader:
    count = 0

    def __call__(self):
        self.count += 1
        return [GaugeMetricFamily("vllm_chaos_reads", "Reads.", value=self.count)]


async def test_figures_are_read_once_for_each_scrape_and_at_no_other_time():
    reader = Reader()
    with closing(Exporter(reader, None, 0)) as exporter:
        assert exporter.url.startswith("http://127.0.0.1:")
        assert [(await run_sync(scrape, exporter.url))("reads") for _ in range(2)] == [1, 2]
    assert reader.count == 2
    with pytest.raises(httpx.ConnectError):
        scrape(exporter.url)


async def test_a_loop_that_is_held_up_gives_the_last_figures(monkeypatch):
    with closing(Exporter(Reader(), None, 0)) as exporter:
        await run_sync(scrape, exporter.url)
        monkeypatch.setattr(module, "_PATIENCE", 0.05)
        assert scrape(exporter.url)("reads") == 1
        await anyio.sleep(0.01)


async def test_the_final_figures_stay_until_prometheus_has_them():
    exporter = Exporter(Reader(), None, 0)
    await run_sync(scrape, exporter.url, AS_PROMETHEUS)
    wait_until(lambda: exporter._scrapers.are_owed)
    exporter.close()
    assert scrape(exporter.url)("reads") == scrape(exporter.url, AS_PROMETHEUS)("reads") == 2
    exporter.linger()
    with pytest.raises(httpx.ConnectError):
        scrape(exporter.url)


def test_every_prometheus_is_waited_for_but_not_for_ever(monkeypatch):
    scrapers, now = Scrapers(), [0.0]
    monkeypatch.setattr("chaos.report.prometheus.time.monotonic", lambda: now[0])
    for now[0] in (0.0, 15.0):
        scrapers.note("one", False)
        scrapers.note("other", False)
    now[0] = 30.0
    scrapers.note("one", True)
    assert scrapers.are_owed
    now[0] = 40.0
    assert not scrapers.are_owed


async def test_a_metrics_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UsageError, match=f"{port}: the port is in use"):
            Exporter(Reader(), None, port)
