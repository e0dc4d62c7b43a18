"""Canaries: whatever the server repeats, no secret is in a file, the terminal or the metrics."""

import json
import re
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.harness import CLI, clean_env, soaking, started, wait_until
from tests.run.servers import attachable

pytestmark = pytest.mark.slow
GATEWAY = [sys.executable, Path(__file__).with_name("echoing_gateway.py")]
# Every secret holds this, but for the short key.
CANARY, SHORT_KEY = "canary", "qzxv"
SCENARIO = """
duration = "4s"
users = 2
on_exit = ["true", "https://hooks.invalid/canary-hook"]
plugins = ["noisy.py"]
workloads = { chat = 3, own = { file = "own.jsonl" } }
client = { headers = { X-Tenant = "canary-tenant", Cookie = "session=canary-cookie" } }

[[faults]]
name = "command"
at = "1s"
inject = ["sh", "-c", "echo $0; exit 1", "--token=canary-fault", "canary-unnamed"]
"""
PLUGIN = 'import os, sys\nprint("I know", os.environ["MY_PASSWORD"], file=sys.stderr)\n'
EXTRA_BODY = {"metadata": {"api_key": "canary-body", "owner": "Canary0opaque0value"}}


def everything_in(folder):
    found = {}
    for file in (path for path in folder.rglob("*") if path.is_file()):
        found[file.name] = file.read_text(errors="replace")
    with closing(sqlite3.connect(folder / "journal.sqlite")) as database:
        bodies = [body for (body,) in database.execute("SELECT body FROM events")]
    plain = [zlib.decompress(one).decode() if isinstance(one, bytes) else one for one in bodies]
    return found | {"events": "\n".join(plain)}


def leaks(texts, *secrets):
    pattern = re.compile(f".{{0,60}}(?:{'|'.join(secrets)}).{{0,20}}", re.IGNORECASE)
    return {name: found[0] for name, text in texts.items() if (found := pattern.search(text))}


def soaked(folder, *words):
    """All that a soak wrote, printed and exported."""
    (folder / "own.toml").write_text(SCENARIO)
    (folder / "noisy.py").write_text(PLUGIN)
    (folder / "own.jsonl").write_text('{"prompt": "Tell of Zanzibar"}\n')
    env = clean_env(VLLM_API_KEY=SHORT_KEY, MY_PASSWORD="canary-password")
    extra = ["--extra-body", json.dumps(EXTRA_BODY)]
    with soaking(folder, "own.toml", *extra, *words, env=env) as run:
        run.wait_for("New error finding")
        metrics = httpx.get(re.search(r"metrics at (\S+)", run.output)[1], timeout=30).text
        run.finish()
    assert (run.status, "vllm_chaos" in metrics) == (1, True), run.output
    # The plugin's own print, before any secret is known, is its author's business.
    output = run.output.replace("I know canary-password", "")
    return run, everything_in(run.folder) | {"terminal": output, "metrics": metrics}


def test_a_launched_server(tmp_path):
    with attachable(tmp_path) as mock:
        server = ["env", "HF_TOKEN=canary-hf", *GATEWAY, "{port}", mock.url, "--port", "{port}"]
        server += ["--proxy", "http://me:canary-url@localhost", "--db-password", "canary-db"]
        run, texts = soaked(tmp_path, "--", *server)
    assert leaks(texts, CANARY, SHORT_KEY) == {}
    for name in ("server.log", "locust.log", "events", "report.html", "verdict.json", "terminal"):
        assert "[redacted]" in texts[name], name
    assert "Zanzibar" in texts["events"]
    assert list(run.folder.glob("bundles/*.json"))
    assert not any(path.stat().st_mode & 0o077 for path in [run.folder, *run.folder.rglob("*")])
    for words in (["triage", "run/server.log"], ["triage", "run/server.log", "--json"]):
        texts[words[-1]] = subprocess.check_output([*CLI, *words], cwd=tmp_path, text=True)
    assert "[error]no" in texts["run/server.log"]
    for name in ("terminal", "summary.md", "run/server.log", "--json"):
        assert not re.search(r"^\s*::|##\[", texts[name], re.MULTILINE), name


def test_an_attached_server_with_omitted_prompts(tmp_path):
    (elsewhere := tmp_path / "gateway").mkdir()
    with attachable(tmp_path) as mock, started([*GATEWAY, 0, mock.url], elsewhere) as gateway:
        wait_until(lambda: "\n" in gateway.output, what="the gateway's first line")
        follow = f"sh -c 'tail -n 0 -F {gateway.output_file}' canary-log-command"
        words = ["--url", gateway.output.split()[-1], "--server-log-command", follow]
        _, texts = soaked(tmp_path, *words, "--omit-prompts", "--allow-disruption")
        assert "Zanzibar" in gateway.output
    assert leaks(texts, CANARY, SHORT_KEY, "Zanzibar") == {}
    assert "echoing_gateway.py" in texts["server.log"]
    assert "exception:RuntimeError" in texts["verdict.json"]
