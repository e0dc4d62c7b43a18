"""What users of the first release rely on. It uses nothing but what their docs showed."""

import json
import re
import shutil
import sqlite3
import sys
from collections import defaultdict
from contextlib import closing, suppress
from fnmatch import filter as matching
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from chaos.protocol import Limits, Traits, open_reader, parse_error
from chaos.target.standin import standin_environment
from tests.harness import CLI, LOCUST, ROOT, clean_env, mock_command, soak, soaking, started
from tests.harness import wait_until as until
from tests.public import released
from tests.public.commands import call, cli, options_of

PLUGIN = Path(__file__).with_name("released_plugin.py")
STORED = ROOT / "tests/stored/format-1"
DEFECTS = ("no-done:9", "http-500:11", "cancelled-error-logged:13", "invalid-500", "exit-zero")
WAIVERS = (
    "aftermath:exit-status-0@*",
    "done-marker:missing:chat",
    "requests:*",
    "cancelled_error*",
    "invalid-input:temperature:server-error",
    "mine:seen:cha?",
)
SCENARIO = """
duration = "6s"
users = 4
seed = 1
plugins = ["plugin.py"]
on_exit = ["sh", "-c", "echo $VLLM_CHAOS_VERDICT $VLLM_CHAOS_EXIT_STATUS $VLLM_CHAOS_RUN > exited"]
workloads = { chat = 3, mine = { word = "harbour" } }
faults = [
  { name = "poke", at = "1s", file = "poked" },
  { name = "command", at = "2s", inject = ["sh", "-c", "echo $VLLM_CHAOS_URL > injected"] },
  { name = "kill-engine", at = "90%" },
]
"""
LOCUSTFILE = """
from chaos.load.user import ChaosUser

class MyUser(ChaosUser):
    workloads = {"completions": 2, "tools": 1}
"""
DEATH = """\
ERROR 01-02 03:04:05 [core.py:1] EngineCore encountered a fatal error.
ERROR 01-02 03:04:05 [core.py:1] Traceback (most recent call last):
ERROR 01-02 03:04:05 [core.py:1]   File "/lib/vllm/v1/engine/core.py", line 1, in step
ERROR 01-02 03:04:05 [core.py:1] IndexError: list index out of range
"""


def lacking(names, present):
    return set(names.split()) - set(present)


@pytest.mark.parametrize("command", released.OPTIONS)
def test_commands_and_their_options(command):
    assert not lacking(released.OPTIONS[command], options_of(command))


def test_locust_options():
    assert not lacking(released.LOCUST_OPTIONS, options_of("locust"))


def test_names_of_workloads_faults_checks_and_scenarios():
    listed = re.findall(r"^  (\S+)", cli("list").stdout, re.MULTILINE)
    for names in (released.WORKLOADS, released.FAULTS, released.STREAM_CHECKS, released.SCENARIOS):
        assert not lacking(names, listed)


def test_names_of_the_mocks_defects_and_quirks():
    listed = call(sys.executable, "-m", "chaos.mock", "--list-defects").stdout
    assert not lacking(released.MOCK_DEFECTS, re.findall(r"^ *([a-z0-9-]+)", listed, re.MULTILINE))


@pytest.mark.parametrize(("key", "status"), [("of_free", 1), ("no_such_key", 2)])
def test_scenario_keys(tmp_path, key, status):
    (tmp_path / "all.toml").write_text(released.EVERY_KEY.replace("of_free", key))
    (tmp_path / "prompts.jsonl").write_text('"Hi"\n')
    done = cli("report", STORED, "--scenario", "all.toml", "--out", "out", cwd=tmp_path)
    assert done.returncode == status, done.stderr


def test_reading_a_stream_from_python():
    limits = Limits(event_bytes=999, stream_bytes=9999, answer_bytes=99999, json_depth=9)
    traits = Traits(
        raw_logits=False,
        strict_tools=True,
        well_formed_tool_calls=False,
        exact_logprobs=True,
        limits=limits,
    )
    event = {"id": "a", "choices": [{"index": 0, "text": "Hi", "finish_reason": "stop"}]}
    reader = open_reader("/v1/completions", {"prompt": "Hi", "stream": True}, traits)
    reader.feed(f"data: {json.dumps(event)}\n\n".encode(), 1.5)
    reader.finish()

    assert [(one.check, one.detail) for one in reader.violations] == [("done-marker", "missing")]
    assert isinstance(reader.violations[0].evidence, str)
    assert (reader.error, bool(reader.refused), list(reader.token_times)) == (None, False, [1.5])
    answer = reader.answer()
    (choice,) = answer.choices
    assert (choice.text, choice.finish_reason, answer.usage) == ("Hi", "stop", None)
    assert not choice.reasoning
    assert not choice.tool_calls
    assert open_reader("/v1/responses", {}).violations == []
    error = parse_error(400, b'{"error": {"message": "No.", "type": "Bad", "code": 400}}')
    assert (error.code, error.type, error.message) == (400, "Bad", "No.")


def test_the_stand_ins_environment():
    env = standin_environment()
    assert env["CHAOS_STANDIN"] == "1"
    assert "chaos/standin/site" in env["PYTHONPATH"]


def test_the_probes_environment(tmp_path_factory):
    lines = cli("probe-env", tmp_path_factory.mktemp("p") / "p", VLLM_PLUGINS="mine").stdout
    assert not lacking("CHAOS_PROBE_DIR PYTHONPATH VLLM_PLUGINS", re.findall(r"(\w+)=", lines))
    assert "mine,chaos_probe" in lines


def test_triage_as_json():
    done = cli("triage", "-", "--json", "--check", stdin=DEATH)
    found = json.loads(done.stdout)
    (incident,) = found["incidents"]

    assert done.returncode == 1
    assert incident["signature"] == "engine_death:IndexError:step:list-index-out-of-range"
    assert not lacking("engine_deaths cancelled_errors cancelled_as_context", found)
    assert not lacking("kind count note log line excerpt starting warning", incident)
    assert not lacking("cancelled_as_context aftermath", incident)
    assert not lacking("type message frame request_ids known advice", incident["root_cause"])


def test_what_init_writes(tmp_path):
    assert cli("init", tmp_path).returncode == 0
    names = """scenario.toml .github/workflows/vllm-soak.yml deploy/vllm-chaos.tar.gz
        locustfiles/stream.py locustfiles/tools.py locustfiles/sampling.py locustfiles/pressure.py
        dashboards/overview.json dashboards/faults.json dashboards/health.json deploy/install.sh
        deploy/Dockerfile deploy/prometheus/rules.yml deploy/systemd/vllm-chaos@.service"""
    assert not lacking(names, (str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")))
    rules = """VllmUnplannedDeath VllmHungButHealthy VllmDown VllmLeak VllmChaosLoadStopped
        VllmChaosTesterGone replica:vllm_chaos_engine_deaths:rate1h
        replica:vllm_chaos_cancelled_errors:rate5m
        replica:vllm_chaos_cancelled_errors_per_request:ratio_rate5m"""
    assert not lacking(rules, (tmp_path / "deploy/prometheus/rules.yml").read_text().split())
    board = (tmp_path / "dashboards/health.json").read_text()
    assert not lacking(released.CHARTED_METRICS, re.findall(r"vllm_chaos_(\w+)", board))


@pytest.mark.xdist_group("interface")
class TestASoak:
    @pytest.fixture(scope="class")
    @staticmethod
    def soaked(tmp_path_factory):
        """A run from another folder than its scenario's, and every scrape of it."""
        folder = tmp_path_factory.mktemp("soak")
        (folder / "mine").mkdir()
        shutil.copy(PLUGIN, folder / "mine/plugin.py")
        waivers = "".join(f'[[waivers]]\nsignature = "{w}"\nreason = "{w}"\n' for w in WAIVERS)
        (folder / "mine/all.toml").write_text(SCENARIO + waivers)
        mock = mock_command(*(f"--defect={defect}" for defect in DEFECTS))
        scrapes = []

        def scrape_or_end():
            with suppress(httpx.TransportError):
                scrapes.append(client.get(url).text)
            with suppress(Exception):
                return run.process.wait(0.5) is not None

        with soaking(folder, "mine/all.toml", "--", *mock) as run:
            run.wait_for("/metrics")
            url = re.search(r"http://\S+/metrics", run.output)[0]
            with httpx.Client(trust_env=False) as client:
                until(scrape_or_end, 240)
            run.finish()
        return run, [family for text in scrapes for family in text_string_to_metric_families(text)]

    def test_waivers_match(self, soaked):
        run, _ = soaked
        assert {finding["waiver_reason"] for finding in run.verdict["findings"]} >= set(WAIVERS)
        assert "aftermath:exit-status-0@kill-engine" in run.signatures()
        assert (run.status, run.verdict["verdict"]) == (0, "pass"), run.output

    def test_a_plugins_parts_work(self, soaked):
        run, _ = soaked
        causes = {signature.partition("@")[0] for signature in run.signatures()}
        assert {"witness:tally", "witness:death", "mine:seen:chat"} <= causes
        assert run.verdict["workloads"]["mine"] > 0
        assert run.verdict["faults"]["poke"] == 1
        assert (run.folder.parent / "mine/poked").read_text() == "healed"
        skipped = {one["name"]: one["reason"] for one in run.verdict["skipped"]}
        assert skipped["unable"] == "It lacks a reason."

    def test_variables_that_commands_get(self, soaked):
        cwd = soaked[0].folder.parent
        verdict, status, folder = (cwd / "exited").read_text().split()
        assert (verdict, status, cwd / folder) == ("pass", "0", cwd / "run")
        assert (cwd / "injected").read_text().startswith("http://")

    @pytest.mark.parametrize("part", released.VERDICT_KEYS)
    def test_keys_of_the_verdict(self, soaked, part):
        verdict = soaked[0].verdict
        value = verdict[part] if part else verdict
        assert not lacking(released.VERDICT_KEYS[part], value[0] if type(value) is list else value)

    def test_the_run_folder(self, soaked):
        run, _ = soaked
        names = "verdict.json report.html junit.xml summary.md journal.sqlite server.log locust.log"
        assert not lacking(names, (file.name for file in run.files))
        with closing(sqlite3.connect(run.folder / "journal.sqlite")) as journal:
            assert journal.execute("SELECT count(body) FROM events").fetchone()[0] > 0

    def test_metrics_and_their_labels(self, soaked):
        labels, values = defaultdict(set), defaultdict(set)
        for sample in (sample for family in soaked[1] for sample in family.samples):
            name = sample.name.removeprefix("vllm_chaos_")
            labels[name] |= sample.labels.keys()
            for label, value in sample.labels.items():
                values[name, label].add(value)

        expected = {name: {"run", *own.split()} for name, own in released.RUN_METRICS.items()}
        for name, own in released.SERVER_METRICS.items():
            expected[name] = {"run", "replica", *own.split()}
        assert {name: labels[name] for name in expected} == expected
        for key, names in released.LABEL_VALUES.items():
            assert not lacking(names, values[key]), key


def test_until_stops_at_a_death_whose_bundle_has_its_keys(tmp_path):
    mock = mock_command("--defect", "engine-death:30", "--defect", "cancel-scope:5")
    options = ["--until", "engine_death:*", "--users", "4", "--faults", "none"]
    run = soak(tmp_path, *options, "--workloads", "chat", "--", *mock)

    assert run.status == 1, run.output
    assert {"engine_death:cuda-illegal-access", "cancel_scope:cancel-scope"} <= run.signatures()
    (death,) = [one for one in run.verdict["findings"] if one["signature"].startswith("engine_")]
    assert matching([death["bundle"]], "bundles/0??-*.json")
    bundle = json.loads((run.folder / death["bundle"]).read_text())
    keys = "format finding root_cause flights faults log metrics resources environment"
    assert not lacking(keys, bundle)
    assert any(flight.get("is_in_dump") for flight in bundle["flights"])


def test_a_locustfile_with_the_key_from_its_variable(tmp_path):
    (tmp_path / "mine.py").write_text(LOCUSTFILE)
    (tmp_path / "mock").mkdir()
    serve, key = [*CLI, "mock", "--port", "0"], "a-key-for-tests"
    with started(serve, tmp_path / "mock", clean_env(VLLM_API_KEY=key)) as mock:
        mock.wait_for("\n")
        url = mock.output.splitlines()[0].removeprefix("Mock vLLM listening on ")
        assert httpx.get(f"{url}/v1/models", trust_env=False).status_code == 401
        command = [*LOCUST, "-f", "mine.py", "-H", url, "--headless", "-u", "8", "-t", "3s"]
        command += ["--out", "run", "--metrics-port", "0", "--faults", "none", "--seed", "1"]
        with started(command, tmp_path, clean_env(OPENAI_API_KEY=key)) as run:
            run.finish()

    assert run.status == 0, run.output
    assert set(run.verdict["workloads"]) == {"completions", "tools"}
    assert not lacking("POST TTFT", run.output.split())
