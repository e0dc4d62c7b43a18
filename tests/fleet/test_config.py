"""From options and a scenario to a router and its replicas."""

import sys
from types import SimpleNamespace

import anyio
import pytest

from chaos.config.resumed import Earlier
from chaos.config.scenario_file import load_scenario
from chaos.config.secrets import as_stored
from chaos.config.settings import settings_of_each
from chaos.core.options import options_from
from chaos.events import RunStarted
from chaos.faults import FAULTS, FaultContext
from chaos.faults.placement import FleetHandle, Replica, why_nowhere
from chaos.report.commands import soak_words
from chaos.run.planning import why_protected
from chaos.run.selection import Selection
from chaos.scenario import FaultChoice, Scenario
from chaos.target.server import Server
from chaos.util.errors import UsageError
from tests.harness import ROOT

ROUTER, ONE, TWO = (f"http://127.0.0.1:{port}" for port in (1, 2, 3))
ATTACHED = {"url": [ROUTER], "direct_url": [ONE, TWO]}
SERVE = {"server_command": [sys.executable, "serve"]}
ROUTED = '[fleet]\nrouter = ["sh", "{port}", "{url}"]\n'
PAIR = "[[fleet.servers]]\ncount = 2\n"


def parts(folder, text="", earlier=None, **given):
    if text:
        (file := folder / "fleet.toml").write_text(text)
        given["scenario"] = str(file)
    return settings_of_each(options_from(given), earlier)


def test_each_direct_url_has_its_own_log(tmp_path):
    router, *replicas = parts(tmp_path, **ATTACHED, server_log=["a.log", "b.log"])
    assert (router.role, router.endpoint.url) == ("router", ROUTER)
    assert [(one.endpoint.url, one.options.server_log) for one in replicas] == [
        (ONE, "a.log"),
        (TWO, "b.log"),
    ]
    assert len({one.scenario.seed for one in (router, *replicas)}) == 1
    again = f"--url {ROUTER} --direct-url {ONE} --server-log a.log --direct-url {TWO} --server-log"
    assert " ".join(soak_words(router.options, [])) == f"{again} b.log"


def test_as_many_urls_as_direct_urls_are_no_fleet(tmp_path):
    servers = parts(tmp_path, url=[ROUTER, "http://127.0.0.1:4"], direct_url=[ONE, TWO])
    assert [(one.role, one.endpoint.direct_url) for one in servers] == [(None, ONE), (None, TWO)]


def test_a_word_or_line_that_names_a_server_is_repeated(tmp_path):
    text = """
        [fleet]
        router = ["sh", "{config}", "--prefill={prefill_url}", "--decode={decode_url}"]
        router_config = "listen {port} {\\n  server {address};\\n}"
        [[fleet.servers]]
        role = "prefill"
        args = ["--port", "2"]
        env = { GPU = "{index}", HF_TOKEN = "hf_0123456789" }
        [[fleet.servers]]
        role = "decode"
        count = 2
        env = { GPU = "{index}", SIDE = "{free_port}" }
    """
    router, *servers = parts(tmp_path, text, **SERVE)
    urls = [one.endpoint.url for one in servers]
    assert [(one.name, one.env["GPU"]) for one in servers] == [
        ("prefill-1", "0"),
        ("decode-1", "1"),
        ("decode-2", "2"),
    ]
    assert router.router.command[2:] == [f"--prefill={ONE}", *(f"--decode={u}" for u in urls[1:])]
    listed = "".join(f"  server {url.removeprefix('http://')};\n" for url in urls)
    assert router.router.config == f"listen {router.endpoint.url.split(':')[2]} {{\n{listed}}}"
    assert servers[1].env["SIDE"].isdigit()
    assert "hf_0123456789" not in router.redactor.text("hf_0123456789")
    assert "hf_0123456789" not in repr(as_stored(router.scenario))


@pytest.mark.parametrize(
    ("text", "given", "said"),
    [
        ("", ATTACHED | {"pid": [1]}, "Got 1 --pid for 2 --direct-url"),
        ("", {"direct_url": [ONE, TWO]}, "needs its router"),
        ("", ATTACHED | {"direct_url": [ONE, ONE]}, "Two servers of the fleet"),
        ("", ATTACHED | {"url": [ONE]}, "as the router and as a replica"),
        ("", ATTACHED | SERVE, "replicas that run already"),
        (ROUTED, SERVE, "needs servers"),
        (ROUTED + PAIR, {}, "Name the fleet's servers"),
        (ROUTED + PAIR, {"url": [ROUTER, ONE]}, "one --url"),
        (ROUTED + PAIR, {"url": [ROUTER], "from_locust": True}, "with `vllm-chaos soak`"),
        (ROUTED + PAIR * 17, SERVE, "the limit is 32"),
        (ROUTED + PAIR * 2, ATTACHED, "for the scenario's 4 servers"),
        (ROUTED + PAIR + 'role = "decode"', SERVE, "both prefill and decode"),
        (ROUTED + PAIR + 'env = { "A=B" = "" }', SERVE, r"fleet.servers\[0\].env"),
        (ROUTED.replace("{port}", "80") + PAIR, SERVE, "Write {port}"),
        (ROUTED.replace("{url}", "{decode_url}") + PAIR, SERVE, "no server has the role decode"),
        (ROUTED.replace("sh", "no-such-router") + PAIR, SERVE, "there is no program"),
        (ROUTED + 'router_config = "a"\n' + PAIR, SERVE, "{config} stands for"),
    ],
)
def test_a_fleet_that_is_not_whole_is_refused(text, given, said, tmp_path):
    with pytest.raises(UsageError, match=said):
        parts(tmp_path, text, **given)


@pytest.mark.parametrize(
    ("fault", "on", "said"),
    [
        ("kill-api", "decode", "pass --pid"),
        ("kill-api", "decod", "Did you mean 'decode'"),
        ("drop-all", "decode-1", "takes no `on`"),
        ("freeze-prefill", "decode", 'role is "prefill"'),
        ("rolling-restart", None, "a `command` that restarts a replica"),
        ("rolling-restart", "router", "not the router"),
    ],
)
def test_a_fault_says_why_it_has_nowhere_to_strike(fault, on, said):
    fleet = FleetHandle(Scenario(), [], dict, None)
    router, *servers = (FaultContext(Server(), object(), None, None, (fleet,)) for _ in range(3))
    for role, reach in zip(("prefill", "decode"), servers, strict=True):
        fleet.replicas.append(Replica(f"{role}-1", role, None, reach, None))
    chosen = FAULTS[fault](FaultChoice(fault, on=on))
    assert said in why_nowhere(chosen, router)
    assert "needs a fleet" in why_nowhere(chosen, FaultContext(Server(), None, None, None))


@pytest.mark.parametrize(("url", "is_protected"), [(ROUTER, False), ("http://192.0.2.1", True)])
def test_launching_the_replicas_is_no_consent_to_harm_a_remote_router(url, is_protected):
    fleet = FleetHandle(Scenario(), [], dict, None)
    launched = FaultContext(SimpleNamespace(is_launched=True), None, None, None, (fleet,))
    fleet.replicas.append(Replica("replica-1", "replica", None, launched, None))
    router = FaultContext(Server(), SimpleNamespace(url=url), None, None, (fleet,))
    assert bool(anyio.run(why_protected, router)) == is_protected


def test_the_web_ui_asks_before_anything_that_may_take_a_server_down():
    names = "rolling-restart", "resume-while-asleep", "pause-keep"
    buttons = Selection(on_demand={name: FaultChoice(name) for name in names}).buttons
    assert [button.lethal for button in buttons] == [True, True, False]


def stored(settings):
    starts = [
        RunStarted(0, "1", s.scenario_name, as_stored(s.scenario), s.endpoint.url, s.command, False)
        for s in settings
    ]
    for start, one in zip(starts, settings, strict=True):
        start.role = one.role
    return Earlier(starts, None)


def test_a_resumed_fleet_has_the_same_parts(tmp_path):
    earlier = stored(parts(tmp_path, **ATTACHED))
    assert [one.endpoint.url for one in parts(tmp_path, earlier=earlier)] == [ROUTER, ONE, TWO]
    with pytest.raises(UsageError, match="is of a fleet"):
        parts(tmp_path, earlier=earlier, url=[ROUTER])

    text = ROUTED + 'take_out = ["sh", "out"]\n' + PAIR
    earlier = stored(parts(tmp_path, text, **SERVE))
    assert parts(tmp_path, text, earlier, **SERVE)[1].scenario.fleet.take_out == ["sh", "out"]
    with pytest.raises(UsageError, match="scenario again"):
        parts(tmp_path, earlier=earlier, **SERVE)


@pytest.mark.parametrize("name", ["nginx", "vllm-router", "prefill-decode", "kubernetes"])
def test_the_examples_load(name):
    assert load_scenario(str(ROOT / "examples" / "fleets" / f"{name}.toml")).faults
