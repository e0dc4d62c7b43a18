"""A real Prometheus on loopback."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from chaos.target.address import free_port
from tests.harness import ROOT, started, wait_until

RULES = ROOT / "deploy" / "prometheus" / "rules.yml"


def program(name):
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    path = shutil.which(name, path=folders)
    assert path, f"{name} is missing. `make test` installs it."
    return path


def promtool(*words, text=None):
    argv = [program("promtool"), *map(str, words)]
    done = subprocess.run(argv, input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    def __init__(self, client):
        self._client = client

    def ask(self, route, **params):
        answer = self._client.get(f"/api/v1/{route}", params=params).json()
        assert answer["status"] == "success", (params, answer)
        return answer["data"]

    def now(self, query):
        return self.ask("query", query=query)["result"]

    def await_next_round(self):
        """Until it has stored a scrape of every target that began after this call."""
        now = time.time()
        wait_until(lambda: self.now(f"min(timestamp(up)) > {now}"))

    def is_scraping(self):
        """It takes up its targets a few seconds after it starts."""
        try:
            return self._client.get("/-/ready").is_success and self.now("up")
        except httpx.TransportError:
            return False


@contextmanager
def prometheus(folder, jobs):
    """`jobs` gives each job's host:port. They are scraped, and the rules run, every second."""
    folder = folder / "prometheus"
    folder.mkdir()
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [
            {"job_name": job, "static_configs": [{"targets": [target]}]}
            for job, target in jobs.items()
        ],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with (
        started([program("prometheus"), *flags, f"--web.listen-address={address}"], folder) as run,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as client,
    ):
        server = Prometheus(client)
        wait_until(lambda: run.process.poll() is not None or server.is_scraping())
        assert run.process.poll() is None, run.output
        yield server
        run.process.terminate()
        run.process.wait(60)
