"""Whole runs of two mocks behind a router."""

import json
import sys

import pytest

from tests import proxy as router
from tests.harness import mock_command, soak, soaking
from tests.proxy import one_reply, port_of, proxy
from tests.run.servers import QUICK, attachable

pytestmark = pytest.mark.slow

ROLLING = """
[fleet]
router = [PYTHON, SCRIPT, "{port}", "{config}"]
router_config = "{url}\\n"
take_out = ["sh", "-c", 'sed -i "/$VLLM_CHAOS_ADDRESS$/d" "$VLLM_CHAOS_ROUTER_CONFIG"; sleep 2']
put_back = ["sh", "-c", 'echo "$VLLM_CHAOS_URL" >> "$VLLM_CHAOS_ROUTER_CONFIG"']

[[fleet.servers]]
count = 2

[[faults]]
name = "rolling-restart"
at = "50%"
"""


def test_a_launched_fleet_loses_nothing_in_a_rolling_restart(tmp_path):
    text = ROLLING.replace("PYTHON", json.dumps(sys.executable))
    (tmp_path / "fleet.toml").write_text(text.replace("SCRIPT", json.dumps(router.__file__)))
    command = mock_command("--shutdown-timeout", 100, "--token-interval", "10ms")
    arguments = "fleet.toml", *QUICK, "--users", 2, "--workloads", "chat", "--", *command
    run = soak(tmp_path, *arguments, timeout=300)

    assert (run.signatures("error"), run.totals["failed"]) == (set(), 0), run.output
    assert "replicas restarted: 2, requests lost: 0" in run.output
    for replica in run.verdict["replicas"][1:]:
        log = (run.folder / f"{replica['name']}.log").read_text()
        assert (log.count("Mock vLLM listening"), replica["routed"] > 0) == (2, True)


def test_the_attached_replica_that_dies_is_named(tmp_path):
    (tmp_path / "other").mkdir()
    with (
        attachable(tmp_path) as sound,
        attachable(tmp_path / "other") as doomed,
        proxy(port_of(sound.url), port_of(doomed.url), down=one_reply) as url,
    ):
        sight = [("--direct-url", one.url, "--pid", one.process.pid) for one in (sound, doomed)]
        load = *QUICK, "--duration", "1h", "--workloads", "chat", "--faults", "none", "--fail-fast"
        with soaking(tmp_path, *load, "--url", url, *sight[0], *sight[1]) as run:
            run.wait_for("Load on", timeout=120)
            doomed.process.kill()
            run.finish()

    errors = [one for one in run.verdict["findings"] if one["severity"] == "error"]
    named = [(one["signature"], one["replica"]) for one in errors]
    assert named == [("engine_death:unknown-cause", doomed.url)], run.output
    for report in "output.txt", "run/summary.md", "run/junit.xml":
        assert f"engine_death:unknown-cause on {doomed.url}" in (tmp_path / report).read_text()
