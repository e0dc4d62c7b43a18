"""Faults in whole runs against the mock."""

import signal
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from chaos.events import FaultEnded, FaultFired
from chaos.store.journal import read_journal
from chaos.target.processes import ProcessTree
from tests.harness import soak, soaking, wait_until
from tests.proxy import port_of, proxy
from tests.run.servers import IMPATIENT, QUICK, attachable, deaths, family_of, launch, survivors

HARMLESS = """
faults = [
  { name = "half-close", share = 0.2 },
  { name = "slow-reader", share = 0.1, lasts = "200ms" },
  { name = "stalled-reader", share = 0.1, lasts = "200ms" },
  { name = "trickled-upload", share = 0.1, lasts = "200ms" },
  { name = "drop-all", at = "1%" },
  { name = "stall-all-readers", at = "2%", lasts = "300ms" },
  { name = "connection-storm", at = "3%", lasts = "1s", connections = 50 },
  { name = "freeze-engine", at = "4%", lasts = "300ms", overlap = true },
  # The last one's turn comes when the time is up.
  { name = "freeze-api", at = "97%", lasts = "500ms" },
  { name = "command", at="98%", lasts="1s", inject = ["touch", "a;"], undo = ["mv", "a;", "b"] },
]
workloads = { chat = 1 }
"""
SHORT_IDLE = """
faults = [{ name = "disconnect-rst", share = 0.3 }]
timeouts = { idle = "2s" }
workloads = { chat = 1 }
"""


def scenario(folder, text):
    (folder / "scenario.toml").write_text(text)
    return "scenario.toml"


@pytest.mark.slow
def test_harmless_faults_all_take_effect_and_blame_nobody(tmp_path):
    run = launch(tmp_path, scenario(tmp_path, HARMLESS), "--duration", "8s")

    assert (run.status, run.signatures()) == (0, set()), run.output
    assert len(run.verdict["faults"]) == 10
    assert all(run.verdict["faults"].values())
    assert (tmp_path / "b").exists()
    told = [
        (type(event), event.fault)
        for event in read_journal(run.folder / "journal.sqlite")
        if isinstance(event, FaultFired | FaultEnded)
    ]
    overlapping = told.index((FaultFired, "freeze-engine"))
    assert overlapping < told.index((FaultEnded, "connection-storm"))
    assert told.index((FaultEnded, "connection-storm")) < told.index((FaultFired, "freeze-api"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faults", "least"),
    [
        ('{ name = "connection-storm", at = "1s", connections = 5 }', 5),
        # The first holds it up until shortly before the end.
        (
            '{ name = "freeze-api", at = "1%", lasts = "2s" }, '
            '{ name = "connection-storm", at = "2%", lasts = "3s", connections = 5 }',
            3,
        ),
    ],
)
def test_the_end_of_the_run_does_not_cut_a_fault_short(tmp_path, faults, least):
    text = f"faults = [{faults}]\nworkloads = {{ chat = 1 }}"
    run = launch(tmp_path, scenario(tmp_path, text), "--duration", "4s")

    events = read_journal(run.folder / "journal.sqlite")
    *_, fired, ended = (one for one in events if isinstance(one, FaultFired | FaultEnded))
    assert (ended.fault, run.status) == ("connection-storm", 0), run.output
    assert ended.at - fired.at >= least


@pytest.mark.slow
def test_a_fault_that_a_longer_one_kept_from_lasting_does_not_count(tmp_path):
    # The run does not wait behind the command, and the freeze makes the storm late.
    text = """workloads = { chat = 1 }
    faults = [{ name = "freeze-api", at = "1%", lasts = "3s" },
    { name = "connection-storm", at = "2%", lasts = "5s", connections = 5 },
    { name = "command", at = "3%", lasts = "1h", inject = ["true"], overlap = true }]"""
    run = launch(tmp_path, scenario(tmp_path, text), "--duration", "6s")

    assert (run.status, run.verdict["faults"]["connection-storm"]) == (3, 0), run.output
    assert "Fault connection-storm was cut short" in run.output


@pytest.mark.slow
def test_lethal_signals_do_not_count_our_own_stalled_readers_as_hanging(tmp_path):
    text = """faults = [{ name = "stalled-reader", share = 0.5, lasts = "1m" },
        { name = "kill-api", at = "1%" }, { name = "term-api", at = "2%" },
        { name = "term-engine", at = "3%" }, { name = "drop-all", at = "4%" }]
        timeouts = { first_token = "3s" }"""
    run = launch(
        tmp_path,
        scenario(tmp_path, text),
        *IMPATIENT,
        "--duration",
        "6s",
        "--users",
        "16",
        "--workloads",
        "chat",
    )

    assert (run.signatures(), deaths(run)) == (set(), (2, 0)), run.output
    lethal = [row for row in run.verdict["recovery"] if row["fault"] != "drop-all"]
    assert len(lethal) == 3
    for row in lethal:
        assert 0 < row["seconds_to_detect"]["worst"] < row["seconds_to_token"]["worst"]


@pytest.mark.slow
def test_a_death_during_a_harmless_fault_fails_the_run(tmp_path):
    text = 'faults = [{ name = "drop-all", at = "10%" }]\nworkloads = { chat = 1 }'
    run = launch(tmp_path, scenario(tmp_path, text), defects=["die-on-disconnect"])

    assert run.status == 1
    deaths = [one for one in run.verdict["findings"] if one["kind"] == "engine_death"]
    assert any("drop-all" in one["faults"] and "@" not in one["signature"] for one in deaths)


@pytest.mark.slow
def test_a_command_that_fails_is_a_miss_and_says_why(tmp_path):
    text = f"""[[faults]]
        name = "command"
        inject = ['{sys.executable}', '-c', 'exit("no such pod")']"""
    run = launch(tmp_path, scenario(tmp_path, text), "--workloads", "chat")

    assert run.status == 3
    assert "exited with status 1. no such pod" in run.output


def test_a_killed_tester_leaves_no_frozen_server_and_undoes_its_command(tmp_path):
    text = """faults = [
    { name = "command", at = "1%", lasts = "1h", inject = ["true"], undo = ["touch", "undone"] },
    { name = "freeze-engine", at = "2%", lasts = "1h", overlap = true }]"""
    arguments = (scenario(tmp_path, text), *QUICK, "--duration", "50s", "--workloads", "chat")
    with attachable(tmp_path) as mock, soaking(tmp_path, *arguments, *mock.options("pid")) as run:
        (engine,) = ProcessTree(mock.process.pid).with_role("engine")
        wait_until(lambda: engine.status() == psutil.STATUS_STOPPED, what="the freeze")
        family = family_of(run)
        run.process.send_signal(signal.SIGKILL)
        run.process.wait()

        wait_until((tmp_path / "undone").exists, what="the undo command")
        assert engine.status() != psutil.STATUS_STOPPED
        wait_until(lambda: not survivors(family), what="the end of the load")
        body = {"model": "mock", "prompt": "Hi", "max_tokens": 2}
        assert (
            httpx.post(f"{mock.url}/v1/completions", json=body, trust_env=False).status_code == 200
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("defect", "signature"),
    [
        ("no-abort", "abort:not-aborted:stream"),
        ("kv-leak", "abort:kv-not-freed"),
        ("queue-leak", "abort:queue-stays-full"),
    ],
)
def test_a_server_that_does_not_let_go_is_caught(tmp_path, defect, signature):
    run = launch(tmp_path, scenario(tmp_path, SHORT_IDLE), defects=[defect])

    assert run.signatures("error") == {signature}, run.output


@pytest.mark.slow
def test_a_server_too_fast_to_drop_a_request_on_is_not_called_proven(tmp_path):
    options = ["--max-model-len", "512", "--token-interval", "0"]
    run = launch(tmp_path, scenario(tmp_path, SHORT_IDLE), defects=["no-abort"], options=options)

    assert run.status == 0, run.output
    assert "only idleness was checked" in str(run.verdict["skipped"])


def _swallowing(source, sink):
    """Reads to the end, and never passes on that the other side has left."""
    with suppress(OSError):
        while data := source.recv(65536):
            with suppress(OSError):
                sink.sendall(data)


@pytest.mark.slow
def test_a_gateway_that_swallows_disconnects_is_named(tmp_path):
    with (
        attachable(tmp_path, "--token-interval", "5ms") as mock,
        proxy(port_of(mock.url), up=_swallowing, down=_swallowing) as url,
    ):
        run = soak(
            tmp_path, scenario(tmp_path, SHORT_IDLE), *QUICK, "--url", url, "--direct-url", mock.url
        )

    assert run.signatures() == {"abort:gateway-swallows-disconnects:stream"}, run.output


@pytest.mark.slow
def test_other_users_make_the_abort_check_stand_aside(tmp_path):
    body = {"model": "mock", "prompt": "Hi", "max_tokens": 8000, "ignore_eos": True, "stream": True}
    with (
        attachable(tmp_path, "--token-interval", "20ms") as mock,
        httpx.stream("POST", f"{mock.url}/v1/completions", json=body, trust_env=False),
    ):
        run = soak(
            tmp_path, scenario(tmp_path, SHORT_IDLE), *QUICK, "--url", mock.url, "--users", "16"
        )

    assert run.status == 0, run.output
    assert "Skipped the check abort. The server has other users" in run.output
