"""Every option of every command takes part in a run, many to each. <NAME> is of the stage."""

import json
import re
import shutil
import signal
import ssl
from collections import defaultdict
from contextlib import suppress

import httpx
import pytest

from tests.harness import CLI, LOCUST, ROOT, started, wait_until
from tests.metrics.scraping import metrics_url, scrape
from tests.public.commands import call, help_of, options_of
from tests.public.stage import KEY, SIGNATURE, TOOL_SERVER, free_port, stage_in

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("options")]
pytest.importorskip("mcp")

COVERED = defaultdict(set)
# Two sets of options for the same needs, which exclude each other.
FILES = """--api-key-file <stage>/key --ca-file <stage>/ca.pem --server-log <log> --pid <pid>
    --probe-dir <probe> --model served --header 'X-Team: search' --connect-timeout 21s
    --stall-timeout 61s"""
OTHERS = "--api-key-env MY_KEY --insecure --server-log-command 'tail -n 0 -F <log>'"
LOAD = """--direct-url <mock> --tool-server <tools> --plugin <plugin> --allow-disruption
    --first-token-timeout 122s --startup-timeout 123s --extra-body '{"priority": 1}' """
EXPORT = "--metrics-port <port> --metrics-host 127.0.0.1 --grafana-url <grafana>"
RUN = f"""{FILES} {LOAD} {EXPORT} --out run --resume --seed 5 --rate 10 --strict --omit-prompts
    --workloads chat,parrot,own --prompts <stage>/prompts.txt --faults scrape-flood
    --baseline <stored> --on-exit 'touch exited' --random-weights --waive 'hang=Being fixed.' """
BRIEF = "--out run --metrics-port 0 --workloads chat --faults none"
LAUNCH = "--standin --vllm-python <stage>/python --no-probe"
EMULATE = "--emulator --vllm-python <stage>/python"
SERVE = "-- vllm serve mock --port {port}"
HEADLESS = f"-f {ROOT}/locustfiles/stream.py --headless -u 4 -H <gateway>"


def note(line):
    command = re.match(r"grafana push|\w[\w-]*|", line)[0]
    COVERED[command] |= set(re.findall(r"--[a-z][\w-]*", line.partition(" -- ")[0]))
    return line


WORKER = note("worker <master> --stay")
note(TOOL_SERVER)


def runs(*lines):
    """Runs the test with each of these command lines, whose options then count as covered."""
    for line in lines:
        note(line)
    return pytest.mark.parametrize("line", lines, ids=[line.split()[0] for line in lines])


@pytest.fixture(scope="module")
def whole_stage(tmp_path_factory):
    with stage_in(tmp_path_factory.mktemp("stage")) as stage:
        yield stage


@pytest.fixture
def stage(whole_stage):
    whole_stage.seen.clear()
    whole_stage.grafana.annotations.clear()
    whole_stage.values |= {"port": free_port(), "master": f"127.0.0.1:{free_port()}"}
    return whole_stage


def argv(stage, line):
    first, *rest = stage.words(line)
    return [*LOCUST, *rest] if first == "locust" else [*CLI, first, *rest]


def start(stage, line, cwd):
    cwd.mkdir(exist_ok=True)
    return started(argv(stage, line), cwd, stage.env)


def finish(stage, line, cwd):
    with start(stage, line, cwd) as run:
        return run.finish(240)


@pytest.fixture(scope="module")
def found(whole_stage, tmp_path_factory):
    """A run that found the mock's defect. Its bundle is <bundle>, and its folder <found>."""
    line = f"soak --url <mock> --api-key-env MY_KEY --users 1 --fail-fast {BRIEF}"
    run = finish(whole_stage, line, tmp_path_factory.mktemp("found"))
    (finding,) = [one for one in run.verdict["findings"] if one["signature"] == SIGNATURE]
    whole_stage.values |= {"found": run.folder, "bundle": run.folder / finding["bundle"]}
    return run


def assert_the_client_options_arrived(stage):
    posts = [(headers, json.loads(body)) for headers, body in stage.seen if body]
    assert {(h["Authorization"], h["X-Team"], body["model"]) for h, body in posts} == {
        (f"Bearer {KEY}", "search", "served")
    }
    return [body for _, body in posts]


def assert_the_run_options_applied(stage, run):
    assert (run.status, run.verdict["seed"]) == (1, 5), run.output
    assert SIGNATURE in run.signatures()
    assert run.verdict["workloads"]["parrot"] > 0
    assert run.verdict["workloads"]["own"] > 0
    assert run.verdict["faults"] == {"scrape-flood": 1}
    assert {"log", "process", "metrics", "probe"} <= set(run.verdict["observed"])
    assert f"127.0.0.1:{stage.values['port']}/metrics" in run.output
    assert any("scrape-flood" in one["tags"] for one in stage.grafana.annotations)
    assert (run.folder.parent / "exited").exists()
    assert "<td>waiver hang</td>" in (run.folder / "report.html").read_text()
    assert {body.get("priority") for body in assert_the_client_options_arrived(stage)} >= {1}
    bundles = "".join(file.read_text() for file in run.folder.glob("bundles/*"))
    assert (SIGNATURE in bundles, "Repeat this word: lantern" in bundles) == (True, False)


@runs(
    f"soak --url <gateway> {RUN} --duration 4s --users 4"
    " --workers 1 --remote-workers 1 --master-address <master>"
)
def test_a_soak_with_a_remote_worker(stage, line, tmp_path):
    with start(stage, WORKER, tmp_path / "worker") as worker:
        run = finish(stage, line, tmp_path)
        assert worker.process.poll() is None, worker.output
    assert_the_run_options_applied(stage, run)
    assert run.verdict["continuity"]["workers_joined"] == 2


@runs(f"locust {HEADLESS} -t 4s --scenario default {RUN}")
def test_a_soak_under_locust(stage, line, tmp_path):
    assert_the_run_options_applied(stage, finish(stage, line, tmp_path))


@runs(
    f"soak --url <gateway> {OTHERS} {BRIEF} --duration 1h --until 'logprobs:*'",
    f"locust {HEADLESS} {OTHERS} {BRIEF} -t 1h --until 'hang' --fail-fast",
)
def test_stopping_at_a_finding(stage, line, tmp_path):
    run = finish(stage, line, tmp_path)
    assert (run.status, SIGNATURE in run.signatures()) == (1, True), run.output
    assert "log" in run.verdict["observed"]


@runs(*(f"soak {how} {BRIEF} --preflight --fail-fast {SERVE}" for how in (LAUNCH, EMULATE)))
def test_a_preflight_of_another_pythons_vllm(stage, line, tmp_path):
    run = finish(stage, line, tmp_path)
    assert (run.status, run.verdict["preflight"]) == (1, True), run.output
    if "--standin" in line:
        assert_a_stand_in_without_probe(tmp_path)


def assert_a_stand_in_without_probe(cwd):
    launched = (cwd / "launched").read_text()
    assert "CHAOS_STANDIN=1" in launched
    assert "CHAOS_PROBE_DIR" not in launched


@runs(
    f"locust {HEADLESS} {BRIEF} --vllm-python <stage>/python --fail-fast".replace(
        "<gateway>", "http://127.0.0.1:<port>"
    )
)
def test_locust_launches_another_pythons_vllm(stage, line, tmp_path):
    run = finish(stage, line, tmp_path)
    assert (run.status, SIGNATURE in run.signatures()) == (1, True), run.output
    assert "CHAOS_STANDIN=1" in (tmp_path / "launched").read_text()


@runs(f"watch --url <gateway> {FILES} {EXPORT}", f"watch --url <gateway> {OTHERS} --metrics-port 0")
def test_a_watch(stage, line, tmp_path):
    sources = ["log", "metrics", *(["process", "probe"] if "--pid" in line else [])]
    with start(stage, line, tmp_path) as run:
        url = metrics_url(run)

        def sees_all():
            now = scrape(url)
            return now("server_up") and all(now("observing", source=one) for one in sources)

        wait_until(sees_all)
        run.process.send_signal(signal.SIGTERM)
        assert run.finish().status == 0
    if "--header" in line:
        assert_the_client_options_arrived(stage)


TARGETS = (
    f"--url <gateway> {FILES} {LOAD}",
    f"--url <gateway> {OTHERS}",
    f"{LAUNCH} {SERVE}",
    f"{EMULATE} {SERVE}",
)


@pytest.mark.usefixtures("found")
@runs(*(f"replay <bundle> --times 1 {target}" for target in TARGETS))
def test_a_replay(stage, line, tmp_path):
    run = finish(stage, line, tmp_path)
    assert (run.status, "1 of 1" in run.output) == (1, True), run.output
    if "--header" in line:
        assert_the_client_options_arrived(stage)
    if "--standin" in line:
        assert_a_stand_in_without_probe(tmp_path)


@pytest.mark.usefixtures("found")
@runs(*(f"shrink <bundle> --out small --budget 3m --tries 1 {target}" for target in TARGETS))
def test_a_shrink(stage, line, tmp_path):
    run = finish(stage, line, tmp_path)
    assert run.status == 0, run.output
    assert len(json.loads((tmp_path / "small/bundle.json").read_text())["flights"]) == 1
    if "--header" in line:
        assert_the_client_options_arrived(stage)


@runs(
    *(
        f"hunt {how} --vllm-python <stage>/python --out run --resume --seed 5 --users 2"
        " --duration 1s --round 1s --budget 1m --workloads scheduler --faults none"
        " --plugin <plugin> --waive 'logprobs:*=Planted.' --stall-timeout 61s"
        " --first-token-timeout 122s --startup-timeout 123s --random-weights"
        for how in ("--standin", "--emulator")
    )
)
def test_a_hunt_chooses_the_servers_options(stage, line, tmp_path):
    run = finish(stage, line, tmp_path)
    assert (run.status, "Waived" in run.output) == (0, True), run.output
    launched = (tmp_path / "launched").read_text()
    assert f"CHAOS_{line.split()[1][2:].upper()}=1" in launched
    assert "--enable-prompt-tokens-details" in launched


@runs(
    "report <stored> --wait --out run --plugin <plugin> --no-strict --gate failure_rate=none"
    " --scenario smoke --waive 'done-marker:*=Known.'",
    "report <stored> --out run --strict --baseline <stored>",
)
def test_judging_again(stage, line, tmp_path):
    run = finish(stage, line, tmp_path)
    findings = {one["signature"]: one for one in run.verdict["findings"]}
    finding = findings["done-marker:missing:chat"]
    if "--strict" in line:
        assert (run.status, finding["severity"]) == (1, "warning"), run.output
    else:
        assert finding["waiver_reason"] == "Known."
        assert run.status != 1, run.output


@pytest.mark.usefixtures("found")
@runs("compare <stored> <found> --tolerance 5 --strict --json --plugin <plugin>")
def test_a_comparison(stage, line, tmp_path):
    run = finish(stage, line, tmp_path)
    assert run.status in (1, 3)
    assert SIGNATURE in json.dumps(json.loads(run.output))


@pytest.mark.usefixtures("found")
@runs("compare <stored> <found> --json --plugin <plugin> --waive *=Known.")
def test_a_comparison_with_a_waiver(stage, line, tmp_path):
    changes = json.loads(finish(stage, line, tmp_path).output)["findings"]
    assert {change["label"] for change in changes} == {"waived"}


@runs("triage died.log --json --check")
def test_a_triage(stage, line, tmp_path):
    shutil.copy(ROOT / "tests/recorded/engine-killed.log", tmp_path / "died.log")
    done = call(*argv(stage, line), cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["engine_deaths"]) == (1, 1)


@runs("grafana push --url <grafana> --folder ours --datasource my-prometheus")
def test_pushing_dashboards(stage, line, tmp_path):
    assert finish(stage, line, tmp_path).status == 0
    assert [folder["title"] for folder in stage.grafana.folders.values()] == ["ours"]
    assert "my-prometheus" in json.dumps(stage.grafana.dashboards)


@runs(
    "standin --vllm-python <stage>/python --step-time 3ms --token-time 1ms",
    "emulator --vllm-python <stage>/python",
)
def test_serving_from_another_python(stage, line, tmp_path):
    run = finish(stage, line, tmp_path)
    assert run.status == 0, run.output
    launched = (tmp_path / "launched").read_text().split()
    assert "serve" in launched
    if "--step-time" in line:
        assert {"CHAOS_STANDIN_STEP_MS=3", "CHAOS_STANDIN_TOKEN_MS=1"} <= set(launched)


@runs("--version", "list workloads --plugin <plugin>", "mock --list-defects")
def test_commands_that_print(stage, line):
    expected = {"--version": "vllm-chaos ", "list": "parrot", "mock": "no-done"}
    assert expected[line.split()[0]] in call(*argv(stage, line)).stdout


@runs(
    f"""mock --host 127.0.0.1 --port <port> --model mine --api-key {KEY} --root-path /base
    --ssl-certfile <stage>/server.pem --ssl-keyfile <stage>/server.pem --startup-delay 10ms
    --defect no-done --quirk crlf --without metrics --token-interval 0 --access-log
    --max-num-seqs 2 --max-queue 2 --kv-cache-tokens 9999 --max-model-len 600 --max-logprobs 3
    --runner generate --lora-modules tuned --max-images 1 --shutdown-timeout 1 --dev-mode
    --data-parallel-size 2"""
)
def test_the_mock(stage, line, tmp_path):
    client = httpx.Client(
        base_url=f"https://127.0.0.1:{stage.values['port']}/base",
        headers={"Authorization": f"Bearer {KEY}"},
        verify=ssl.create_default_context(cafile=stage.values["stage"] / "ca.pem"),
        trust_env=False,
        timeout=60,
    )

    def is_up():
        with suppress(httpx.TransportError):
            return client.get("/health").is_success

    def complete(**fields):
        return client.post("/v1/completions", json={"model": "mine", "prompt": "Hi"} | fields)

    with start(stage, line, tmp_path) as mock, client:
        wait_until(is_up)
        assert client.get("/v1/models").json()["data"][0]["max_model_len"] == 600
        assert client.get("/v1/models", headers={"Authorization": "no"}).status_code == 401
        assert client.get("/metrics").status_code == 404
        assert complete(logprobs=4).status_code == 400
        assert client.get("/is_paused").json() == {"is_paused": False}
        assert complete(model="tuned").status_code == 200
        stream = complete(stream=True).text
        assert ("\r\n\r\n" in stream, "[DONE]" in stream) == (True, False)
        mock.wait_for("/v1/completions")


def subcommands(command):
    listing = help_of(command).partition("\nCommands:\n")[2]
    names = [f"{command} {name}".strip() for name in re.findall(r"^  (\S+)", listing, re.MULTILINE)]
    return [command, *(each for name in names for each in subcommands(name))]


def test_no_option_is_left_out():
    commands = [*subcommands(""), "locust"]
    assert {"soak", "grafana push"} <= set(commands)
    # tests/upgrade shows that it hands a soak's options to both soaks, and runs it.
    COVERED["upgrade"] = COVERED["soak"] | {"--old", "--new", "--tolerance"}
    left_out = {command: options_of(command) - COVERED[command] for command in commands}
    assert {command: names for command, names in left_out.items() if names} == {}
