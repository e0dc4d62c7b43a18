import anyio
import pytest

from chaos import events
from chaos.monitors import log_identity
from chaos.monitors.log import LogMonitor
from chaos.monitors.recorder import Recorder, until
from chaos.target.api import Reply
from tests.harness import soak
from tests.run.servers import QUICK, attachable

UVICORN = '(APIServer pid=7) INFO:     10.0.0.1:5120 - "GET PATH HTTP/1.1" 200 OK\n'
IN_JSON = '{"message": "10.0.0.1:5120 - \\"GET /basePATH HTTP/1.1\\" 200"}\n'
NGINX = '10.0.0.1 - - [01/Jan/2026:10:00:00 +0000] "GET PATH HTTP/1.1" 200 20\n'
STATS = "INFO 01-01 10:00:00 [loggers.py:123] Engine 000: Running: 3 reqs\n"
START = "INFO 01-01 10:00:00 [entry.py:139] Starting vLLM server on http://0.0.0.0:8000\n"
OTHERS = UVICORN.replace("PATH", "/health")


class Server:
    """Logs the next of `lines` for each marked request, a few bytes at a time."""

    def __init__(self, log, lines, has_metrics):
        self.log, self.lines, self.has_metrics = log, list(lines), has_metrics

    async def get(self, path, timeout=0):
        if path == "/metrics":
            return Reply(200, b"vllm:num_requests_running 0") if self.has_metrics else Reply(404)
        if not self.lines:
            await anyio.sleep_forever()
        line = self.lines.pop(0).replace("PATH", path).encode()
        for start in range(0, len(line), 7):
            self.log.take(line[start : start + 7])
        return Reply(200)


@pytest.mark.parametrize(
    ("lines", "has_metrics", "why_not"),
    [
        ([UVICORN] * 6, True, ""),
        ([IN_JSON] * 6, True, ""),
        ([STATS] * 6, True, ""),
        ([OTHERS] * 6, False, ""),
        ([UVICORN, "", "", UVICORN, "", "", UVICORN], True, ""),
        ([""] * 6, True, "nothing from vLLM"),
        (["Jan  1 10:00:00 host cron[1]: started\n"] * 6, True, "nothing from vLLM"),
        ([NGINX] * 6, True, "nothing from vLLM"),
        ([STATS] + [OTHERS] * 6, True, "not one that we marked"),
        ([UVICORN] + [STATS] * 6, True, "no longer"),
        ([START, UVICORN], True, "stderr"),
        ([START, "INFO:     Started server process [7]\n", UVICORN], True, ""),
    ],
    ids=[
        *("marked", "in JSON", "no access log", "a gateway drops the mark", "late"),
        *("empty", "syslog", "the proxy's", "another vLLM's", "it stops"),
        *("stdout alone", "both streams"),
    ],
)
def test_whose_log_it_is(lines, has_metrics, why_not, monkeypatch):
    monkeypatch.setattr(log_identity, "_FIRST_PATIENCE", 0)
    monkeypatch.setattr(log_identity, "_INTERVAL", 0)
    recorder = Recorder()
    log = LogMonitor(recorder, lambda _: None)
    server = Server(log, lines, has_metrics)

    async def watch():
        async with anyio.create_task_group() as group:
            log.identify(group, server)
            recorder.note_source("log", True)
            assert not recorder.history.sources.show_cancellations
            recorder.record(events.ServerUp(1))
            await until(lambda: not server.lines, 30)
            group.cancel_scope.cancel()

    anyio.run(watch)
    assert recorder.history.sources.sees("log") == (not why_not)
    assert why_not in recorder.history.sources.log_checked.reason


@pytest.mark.slow
@pytest.mark.parametrize(("file", "status", "count"), [("mock.log", 0, 0), ("empty.log", 3, None)])
def test_only_the_servers_log_satisfies_the_gate(file, status, count, tmp_path):
    (tmp_path / "empty.log").touch()
    (tmp_path / "s.toml").write_text("gate = { cancelled_errors_per_million = 0 }")
    with attachable(tmp_path) as mock:
        options = "--workloads", "chat", "--faults", "none", "--server-log", file
        run = soak(tmp_path, "s.toml", *QUICK, "--url", mock.url, *options)
    assert (run.status, run.totals["cancelled_errors"]) == (status, count), run.output
