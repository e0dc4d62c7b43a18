"""From a soak of the mock to a reproducer."""

import json
import signal

import pytest

from tests.harness import CLI, clean_env, mock_command, soak, started
from tests.mock.harness import STREAM
from tests.repro.commands import bundle_of, command, script_status, shrunk_flights
from tests.repro.made_up import bundle, flight, saved
from tests.run.servers import QUICK, attachable, family_of, survivors

pytestmark = pytest.mark.slow
KEY = "sk-not-a-real-key"
# Ordinary requests, some with one of the two options, and after 2,100 of them the fatal pair.
HAYSTACK = """
from itertools import count
from chaos.wire import SocketPlan
from chaos.workloads import Request, Workload

sessions = count()
EARLY = SocketPlan("leaves", "rst", ("first-token",))

class Haystack(Workload):
    name, summary = "haystack", "Two needles."

    def session(self, rng):
        number = next(sessions)
        body = {"prompt": f"Say {number}", "max_tokens": 2, "top_p": 0.9, "stream": True}
        if number == 2100:
            yield Request("/v1/completions", body | {"min_tokens": 250, "max_tokens": 250})
        elif number == 2104:
            body |= {"echo": True, "ignore_eos": True, "max_tokens": 100}
            yield Request("/v1/completions", body, drop=EARLY)
        else:
            extra = rng.choice([{}, {}, {"echo": True}, {"min_tokens": 1}]) if number < 2000 else {}
            yield Request("/v1/completions", body | extra)
"""
ONE_TOKEN = """
from chaos.workloads import Request, Workload

class One(Workload):
    name, summary = "one", "Leaves nothing running."

    def session(self, rng):
        yield Request("/v1/completions", {"prompt": "Hi", "max_tokens": 1})
"""


def test_a_death_hidden_among_thousands_shrinks_to_its_two_requests(tmp_path):
    (tmp_path / "haystack.py").write_text(HAYSTACK)
    faulty = mock_command("--defect", "die-on-overlap")
    options = ["--plugin", "haystack.py", "--workloads", "haystack", "--faults", "none"]
    options += ["--users", "8", "--duration", "2m", "--until", "engine_death:*"]
    run = soak(tmp_path, *options, "--", *faulty, timeout=180)
    path = bundle_of(run, "engine_death:request-id-keyerror")
    flights = json.loads(path.read_text())["flights"]
    assert len(flights) > 2002
    named = {json.loads(one["body"])["prompt"] for one in flights if "is_in_dump" in one}
    assert ({"Say 2100", "Say 2104"} <= named, len(named) <= 9) == (True, True)

    shrink = command(tmp_path, "shrink", path, "--out", "out", "--", *faulty)
    assert shrink.status == 0, shrink.output
    left = {one["name"].split("-")[2]: one for one in shrunk_flights(tmp_path / "out")}
    assert {number: "strike" in one for number, one in left.items()} == {
        "2100": False,
        "2104": True,
    }
    assert not any("top_p" in one["body"] for one in left.values())
    for name, defects, status in (("sound", [], 0), ("faulty", ["--defect", "die-on-overlap"], 1)):
        (tmp_path / name).mkdir()
        with attachable(tmp_path / name, *defects) as mock:
            assert script_status(tmp_path / "out", mock.url) == status
            assert mock.process.wait(30) is not None if status else mock.process.poll() is None
    report = (tmp_path / "out/report.md").read_text()
    assert report.startswith("# [Bug]: 2 requests kill the engine: `KeyError")
    assert "Report it privately" in shrink.output


def test_a_finding_is_fixed_only_once_its_old_rate_is_ruled_out(tmp_path):
    options = ["--workloads", "twins", "--workers", "2", "--until", "twins:stream-*"]
    (tmp_path / "same.toml").write_text("[server]\ndeterministic = true\n")
    faulty = ["--", *mock_command("--defect", "stream-differs")]
    env = clean_env(VLLM_API_KEY=KEY)
    run = soak(tmp_path, "same.toml", *QUICK, "--duration", "1m", *options, *faulty, env=env)
    finding = run.verdict["findings"][0]
    path = run.folder / finding["bundle"]
    assert KEY not in path.read_text()
    flights = json.loads(path.read_text())["flights"]
    (offender,) = [one for one in flights if "is_offender" in one]
    assert (offender["symptom"], offender["response"][:5]) == (finding["signature"], "data:")

    with attachable(tmp_path) as sound:
        again = command(tmp_path, "replay", path, "--times", "2", *faulty)
        assert (again.status, "Came back in 2 of 2" in again.output) == (1, True), again.output
        fixed = command(tmp_path, "replay", path, "--times", "3", "--url", sound.url)
        assert (fixed.status, "Fixed: 3 replays" in fixed.output) == (0, True)


def made_bundle(folder):
    body = {"prompt": "a b c d e f g h", "max_tokens": 4, "top_p": 0.5, "seed": 1, **STREAM}
    offender = flight(1, body, is_offender=True, seconds=0.05)
    return saved(folder, bundle("done-marker:missing:completions", offender))


def test_a_finding_that_does_not_come_back_is_not_shrunk(tmp_path):
    run = command(tmp_path, "shrink", made_bundle(tmp_path), "--out", "out", "--", *mock_command())
    assert (run.status, "did not come back" in run.output) == (3, True), run.output
    assert list((tmp_path / "out").iterdir()) == []


def test_an_interrupted_shrink_keeps_its_best_and_leaves_no_process(tmp_path):
    words = ["shrink", made_bundle(tmp_path), "--out", "out"]
    with started([*CLI, *words, "--", *mock_command("--defect", "no-done")], tmp_path) as run:
        run.wait_for("Looking for it: 1 request")
        family = family_of(run)
        run.process.send_signal(signal.SIGINT)
        run.finish()
    assert (run.status, "stopped by SIGINT" in run.output) == (3, True), run.output
    assert survivors(family) == []
    # What the trial got, in place of the bundle's "It went wrong."
    actual = (tmp_path / "out/report.md").read_text().partition("## Actual")[2]
    assert ("without [DONE]" in actual, "It went wrong" in actual) == (True, False)
    with attachable(tmp_path, "--defect", "no-done") as mock:
        assert script_status(tmp_path / "out", mock.url) == 1


def test_a_server_that_dies_on_its_first_request_needs_no_search(tmp_path):
    faulty = ["--", *mock_command("--defect", "die-on-first-request")]
    path = bundle_of(soak(tmp_path, *QUICK, *faulty), "engine_death")
    run = command(tmp_path, "shrink", path, "--out", "out", *faulty)
    assert (run.status, len(shrunk_flights(tmp_path / "out"))) == (0, 1), run.output
    assert "TypeError" in (tmp_path / "out/report.md").read_text()


def test_the_request_that_was_never_aborted_is_its_bundles_offender(tmp_path):
    faulty = mock_command("--defect", "no-abort", "--token-interval", "20ms")
    (tmp_path / "brief.toml").write_text('[timeouts]\nidle = "3s"\n')
    (tmp_path / "one.py").write_text(ONE_TOKEN)
    options = ["--plugin", "one.py", "--workloads", "one", "--faults", "disconnect-rst"]
    run = soak(tmp_path, "brief.toml", *options, "--users", "1", "--duration", "1s", "--", *faulty)
    flights = json.loads(bundle_of(run, "abort:not-aborted").read_text())["flights"]
    (offender,) = [one for one in flights if "is_offender" in one]
    assert (offender["workload"], offender["strike"]["act"]) == ("tester", "fin")


def test_a_fetch_goes_from_the_load_to_a_script_with_ever_new_ids(tmp_path):
    faulty = ["--", *mock_command("--defect", "stored-text-lost")]
    options = ["--workloads", "stored-responses", "--until", "stored-responses:text-differs:*"]
    run = soak(tmp_path, *QUICK, "--duration", "2m", *options, *faulty)
    path = bundle_of(run, "stored-responses:text-differs:responses-fetch")
    assert "empty" not in run.output

    shrink = command(tmp_path, "shrink", path, "--out", "out", *faulty)
    assert shrink.status == 0, shrink.output
    assert [one.get("method", "POST") for one in shrunk_flights(tmp_path / "out")] == [
        "POST",
        "GET",
    ]
    report = (tmp_path / "out/report.md").read_text()
    assert ("GET `/v1/responses/resp_" in report, "showed the defect" in report) == (True, True)
