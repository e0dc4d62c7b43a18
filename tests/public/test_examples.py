"""The examples of the docs. When a page gets one, add it here.

What needs a GPU, a cluster or another host is parsed and not run. The options of those commands
are run in test_options.py, the worked example of shrinking in tests/repro, and examples/ in
tests/run/test_extending.py and tests/real/shared/test_defects.py.
"""

import os
import shlex
import sys
from pathlib import Path

import pytest
import typer.main

from chaos.cli.app import app
from chaos.config.scenario_file import load_scenario
from tests.harness import LOCUST, ROOT, clean_env, mock_command, soak, started
from tests.public.commands import call
from tests.run.servers import attachable

COMMANDS = """
soak --url http://127.0.0.1:8000 --server-log vllm.log --duration 72h
soak smoke -- vllm serve MODEL
soak smoke --vllm-python /opt/vllm-0.34
soak examples/plugin.toml -- vllm-chaos mock --port {port}
soak release --url URL --server-log vllm.log --out runs/rc1 --resume
soak release --url http://127.0.0.1:8000 --grafana-url https://grafana.example.com
soak --url URL --workers 4
soak --url http://gpu1:8000 --remote-workers 8 --master-address 10.0.0.5:5557
soak --url http://gpu1:8000 --server-log-command 'ssh gpu1 tail -F vllm.log' \
     --url http://gpu2:8000 --server-log-command 'ssh gpu2 tail -F vllm.log'
soak --out run --workloads sampling,chat=2 --faults disconnect-rst --until 'engine_death:*' -- MOCK
soak --standin --workloads mcp
soak --workloads chat,mcp --faults drop-tool-session,kill-tool-server -- vllm serve MODEL
soak --url http://127.0.0.1:8000 --tool-server 127.0.0.1:8001 --workloads mcp
soak --url http://127.0.0.1:8000 --server-log vllm.log --probe-dir /tmp/my-probe \
     --faults cancel-request-task,slow-step
soak --workloads threads --users 32 -- vllm serve MODEL -tp 2
soak bench/leaks.toml --standin -- vllm serve MODEL --middleware planted_leak.Leak
soak cancel-scope --standin -- vllm serve /tmp/harmony --middleware passing.through
worker 10.0.0.5:5557
watch --url http://127.0.0.1:8000 --server-log /var/log/vllm.log --pid 1234
replay runs/RUN/bundles/001-NAME.json --url URL
shrink runs/RUN/bundles/001-NAME.json --out repro -- vllm serve MODEL
report RUN --wait
report RUN --gate first_token=2s --gate recovery=none --waive 'aftermath:*=We restart it.'
report RUN --scenario release.toml --strict
compare runs/OLD runs/NEW
triage server.log older.log.gz
triage - --json
list --plugin examples/plugin.py
init my-soak
probe-env /tmp/my-probe
standin --num-gpu-blocks-override 64
standin --reasoning-parser olmo3
standin openai-community/gpt2 -tp 2
standin --vllm-python /opt/vllm-0.10.2
standin --tool-server 127.0.0.1:8001
mock --port 8000 --defect no-done:10
tool-server --port 8001
grafana push --url https://grafana.example.com
"""
LOCUST_COMMANDS = """
-H http://127.0.0.1:8000 --server-log vllm.log
--headless -u 64 -t 72h --scenario my.toml --seed 7
-H URL --processes 4
-H URL --master --master-bind-host 10.0.0.5
"""
PARSE_WITH_LOCUST = """
import shlex, sys
import chaos.load.user
from locust.argument_parser import get_parser
for line in sys.stdin.read().strip().splitlines():
    print(get_parser().parse_args(shlex.split(line)).host)
"""

FIRST = """
duration = "12h"
users = 64

[workloads]
chat = 3
completions = 1

[[faults]]
name = "disconnect-rst"
share = 0.1

[[faults]]
name = "kill-engine"
at = ["10m", "95%"]
"""
# These do not contradict each other, so one run takes them all.
TOGETHER = """
leaks = { warm_up = "2m", interval = "5s" }
on_exit = ["./notify.sh"]

[gate]
failure_rate = 0.0001
cancelled_errors_per_million = 0
first_token = "2s"
inter_token = "200ms"
recovery = "10m"
fail_fast = true

[[stages]]
kind = "ramp"
duration = "5m"
users = 128

[[stages]]
kind = "idle"
duration = "30s"

[[waivers]]
signature = "aftermath:exit-status-0@*"
reason = "Our supervisor restarts it whatever the status."

[server]
deterministic = true

[workloads.own]
file = "prompts.jsonl"
weight = 3
"""
PARSED = {
    "kubectl": """[[faults]]
        name = "command"
        every = "6h"
        inject = ["kubectl", "delete", "pod", "-l", "app=vllm"]
        lethal = true""",
    "toxiproxy": """[[faults]]
        name = "command"
        random = "30m"
        lasts = "20s"
        inject = ["toxiproxy-cli", "toxic", "add", "-t", "timeout", "-n", "hold", "vllm"]
        undo = ["toxiproxy-cli", "toxic", "remove", "-n", "hold", "vllm"]
        excuses = ["stall", "cut", "unreachable"]""",
    "probe": """[[faults]]
        name = "raise-in-step"
        at = "50%"
        exception = "torch.distributed.DistBackendError"
        message = 'NCCL communicator was aborted'""",
    "mcp": "[workloads]\nmcp = { weight = 1, streamed = 0.5 }",
    "threads": '[workloads.threads]\nloops = "shared"',
}
# tests/load runs stream.py.
LOCUSTFILES = {
    "tools": {"tools", "responses"},
    "sampling": {"sampling", "structured", "twins"},
    "pressure": {"pressure", "chat"},
}


MOCK = 'MOCK="vllm-chaos mock --port {port} --access-log"'
BROKEN = "-- $MOCK --defect die-on-long-list"
TUTORIAL_GATE = """\
extends = "smoke"
duration = "1m"

[workloads]
boundary = 1

[gate]
cancelled_errors_per_million = 0
first_token = "2s"
recovery = "30s"
"""
# Each command of the tutorial that needs no real model, with its exit status and what it says.
TUTORIAL = [
    (
        "soak --workloads chat,boundary --duration 2m --seed 1 --fail-fast --out runs/broken "
        + BROKEN,
        1,
        "1. The engine died, and no fault caused it.",
    ),
    (f"shrink runs/broken/bundles/001-*.json --out repro {BROKEN}", 0, "Shrunk to 1 request"),
    (f"replay repro/bundle.json {BROKEN}", 1, "Came back in 19 of 19 replays."),
    ("replay repro/bundle.json -- $MOCK", 0, "Fixed: 5 replays without it"),
    ("soak gate.toml --out runs/fixed -- $MOCK", 0, "Verdict: PASS"),
    ("report runs/fixed --gate recovery=10ms", 1, "the limit is 10ms"),
]


@pytest.mark.full
def test_the_tutorial_runs(tmp_path):
    (tmp_path / "gate.toml").write_text(TUTORIAL_GATE)
    env = clean_env(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    for step, status, said in TUTORIAL:
        with started(["bash", "-c", f"{MOCK}; vllm-chaos {step}"], tmp_path, env) as run:
            run.finish(600)
        assert (run.status, said in run.output) == (status, True), run.output


@pytest.mark.parametrize(
    "line", [*COMMANDS.strip().splitlines(), *(step for step, _, _ in TUTORIAL)]
)
def test_a_command_parses(line):
    command, words = typer.main.get_command(app), shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    context = command.make_context(command.name, words)
    assert context.args or any(context.params.values())


def test_locusts_commands_parse():
    done = call(sys.executable, "-c", PARSE_WITH_LOCUST, stdin=LOCUST_COMMANDS)
    assert done.stdout.split() == ["http://127.0.0.1:8000"] * 2 + ["URL"] * 2, done.stderr


@pytest.mark.parametrize("name", PARSED)
def test_a_scenario_parses(name, tmp_path):
    (tmp_path / "my.toml").write_text(PARSED[name])
    scenario = load_scenario(str(tmp_path / "my.toml"))
    assert len(scenario.faults + scenario.workloads) == 1


def test_the_first_scenario_passes_its_preflight(tmp_path):
    (tmp_path / "my.toml").write_text(FIRST)
    run = soak(tmp_path, "my.toml", "--preflight", "--", *mock_command())
    assert run.status == 0, run.output
    assert "kill-engine" in run.output


def test_the_other_scenarios_run(tmp_path):
    (tmp_path / "my.toml").write_text(TOGETHER)
    (tmp_path / "prompts.jsonl").write_text('"Name a river."\n{"question": "Why?"}\n')
    (tmp_path / "notify.sh").write_text('#!/bin/sh\necho "$VLLM_CHAOS_VERDICT" > notified\n')
    (tmp_path / "notify.sh").chmod(0o755)
    run = soak(tmp_path, "my.toml", "--duration", "4s", "--", *mock_command())

    # A busy machine may miss the latency limits.
    assert {name for name in run.signatures("error") if not name.startswith("gate:")} == set()
    assert run.verdict["workloads"]["own"] > 0, run.output
    assert (tmp_path / "notified").read_text().strip() == run.verdict["verdict"]


@pytest.mark.slow
@pytest.mark.parametrize("name", LOCUSTFILES)
def test_a_locustfile_sends_its_workloads(name, tmp_path):
    options = ["--headless", "-u", "12", "-t", "3s", "--seed", "1", "--faults", "none"]
    options += ["--out", "run", "--metrics-port", "0"]
    with attachable(tmp_path) as mock:
        command = [*LOCUST, "-f", ROOT / f"locustfiles/{name}.py", "--server-log", mock.log]
        with started([*command, "-H", mock.url, *options], tmp_path) as run:
            run.finish()
    assert run.signatures("error") == set(), run.output
    assert set(run.verdict["workloads"]) == LOCUSTFILES[name], run.output
    assert run.totals["ok"] > 0
