"""A script tells a defective server from a sound one, and holds nothing but our own code."""

import ast
import builtins
import shlex
import subprocess
import symtable
import sys
from types import SimpleNamespace

import pytest

from chaos.repro import script
from chaos.repro.bug_report import bug_report
from chaos.repro.standalone import client, signs
from chaos.repro.standalone.client import gives_a_token
from chaos.scenario import Duration, Timeouts
from chaos.store.bundle import Replays
from chaos.triage import RootCause
from tests.mock.harness import CHAT, RESPONSES, STREAM, TOOLS, chat, in_thread
from tests.repro.made_up import bundle, flight

MARKER = "zq" + "0123abcd" * 3
TEXT = {"prompt": "Once upon a time there was a mill", "max_tokens": 8, "logprobs": 2, **STREAM}
PLAIN = [flight(1, TEXT)]
CALL = [flight(1, chat(tool_choice="required", **TOOLS, **STREAM), CHAT)]
RESPONSE = [flight(1, {"input": "Hi", "stream": True}, RESPONSES)]
TWINS = [flight(1, chat(), CHAT), flight(1, chat(**STREAM), CHAT, turn=1)]
MARKED = [flight(1, chat(f"It is {MARKER} today"), CHAT), flight(1, chat(), CHAT, turn=1)]
JSON_ONLY = [flight(1, chat(response_format={"type": "json_object"}), CHAT)]
LONG = [flight(1, chat(min_tokens=150, max_tokens=200), CHAT)]
MESSAGES = "/v1/messages"
MESSAGE = [flight(1, chat(max_tokens=9, stream=True), MESSAGES)]
COUNTED = [*MESSAGE, flight(1, chat(), f"{MESSAGES}/count_tokens", turn=1)]
USE = {"tools": [{"name": "f", "input_schema": {}}], "max_tokens": 99, "stream": True}
TOOL_USE = [flight(1, chat(**USE), MESSAGES)]
MARKED_MESSAGES = [
    flight(1, chat(text, max_tokens=99, stream=True), MESSAGES, turn=turn)
    for turn, text in enumerate([f"It is {MARKER} today", "Hi"])
]


def stored(*later, **first):
    """Each later request is a method, what follows the id in its path, and a body."""
    flights = [flight(1, {"input": "Tell a story", "max_output_tokens": 25, **first}, RESPONSES)]
    for turn, (method, rest, body) in enumerate(later, 1):
        path = RESPONSES if rest is None else f"{RESPONSES}/resp_old{rest}"
        flights.append(flight(1, body, path, turn=turn, method=method, previous_id="resp_old"))
    return flights


FETCH, CANCEL = ("GET", "", {}), ("POST", "/cancel", {})
RESUME = ("GET", "", {"stream": True, "starting_after": 0})
GO_ON = ("POST", None, {"input": "More", "previous_response_id": "resp_old"})
STORED = {
    "stored-text-lost": ("text-differs", stored(FETCH)),
    "stored-wrong-id": ("wrong-id", stored(FETCH, background=True)),
    "stored-unasked": ("stored-unasked", stored(FETCH, store=False)),
    "stored-history-lost": ("history-lost", stored(GO_ON)),
    "stored-cancel-ignored": ("cancel-ignored", stored(CANCEL, FETCH, background=True)),
}
CASES = {
    **{k: (f"stored-responses:{rule}:responses-fetch", v) for k, (rule, v) in STORED.items()},
    "stored-event-skipped": (
        "responses-events:sequence-gap:responses-fetch",
        stored(RESUME, background=True, stream=True),
    ),
    "background-stuck": (
        "stall:no-first-token:responses-fetch",
        stored(FETCH, background=True),
    ),
    "messages-only-start": ("messages-events:stop-missing:messages", MESSAGE),
    "messages-bad-index": ("messages-events:block-index:messages", MESSAGE),
    "messages-wrong-delta": ("messages-events:delta-in-wrong-block:messages", MESSAGE),
    "messages-bad-stop-sequence": ("finish-reason:unknown-stop-sequence:messages", MESSAGE),
    "messages-call-ends-turn": ("finish-reason:end-turn-despite-calls:messages", TOOL_USE),
    "messages-bad-input": ("tool-calls:arguments-not-json:messages", TOOL_USE),
    "messages-no-usage": ("usage:missing:messages", MESSAGE),
    "messages-miscounted": ("usage:count-differs:count-tokens", COUNTED),
    "contamination:1": ("contamination:marker-in-text:messages", MARKED_MESSAGES),
    "bad-framing": ("sse-framing:stray-line:completions", PLAIN),
    "wrong-echo": ("sampling:echo-differs:completions", [flight(1, TEXT | {"echo": True})]),
    "ignores-min-tokens": ("sampling:min-tokens-ignored:chat", LONG),
    "prompt-tokens-differ": ("twins:stream-prompt-tokens:chat", TWINS),
    "keepalive-stall": ("stall:mid-stream:completions", PLAIN),
    "bad-json": ("chunk-shape:invalid-json:completions", PLAIN),
    "changing-id": ("stream-id:id-changed:completions", PLAIN),
    "bad-index": ("choice-index:out-of-range:completions", PLAIN),
    "no-finish-reason": ("finish-reason:missing:completions", PLAIN),
    "no-done": ("done-marker:missing:completions", PLAIN),
    "short-logprobs": ("logprobs:fewer-than-usage:completions", PLAIN),
    "positive-logprob": ("logprobs:above-zero:completions", PLAIN),
    "wrong-usage": ("usage:wrong-total:completions", PLAIN),
    "prompt-leak": ("text-leak:text-without-tokens:completions", PLAIN),
    "http-500": ("requests:http-500:completions:oops", PLAIN),
    "error-event": ("requests:error-event:completions:oops", PLAIN),
    "cut-stream": ("requests:connection-cut:completions@drop-all", PLAIN),
    "ignores-stop": ("sampling:stop-ignored:chat", [flight(1, chat(stop="e"), CHAT)]),
    "tool-id-repeated": ("tool-calls:id-repeated:chat", CALL),
    "tool-bad-json": ("tool-calls:arguments-not-json:chat", CALL),
    "responses-no-terminal": ("responses-events:terminal-missing:responses", RESPONSE),
    "stream-differs": ("twins:stream-text-start-added:chat", TWINS),
    "contamination": ("contamination:marker-in-text:chat", MARKED),
    "breaks-structure": ("structured:breaks-json-object:chat", JSON_ONLY),
}


def replies_of(made, **settings):
    with in_thread(**settings) as mock:
        return client.send_all(f"http://127.0.0.1:{mock.port}", script.sessions_of(made))


@pytest.mark.parametrize("defect", CASES)
def test_a_sign_shows_with_its_defect_and_not_without(defect):
    timeouts = Timeouts(stall=Duration(2), first_token=Duration(4))
    made = bundle(CASES[defect][0], *CASES[defect][1], timeouts=timeouts)
    # A Response must still be running when its cancel comes.
    pace = {"token_interval": "100ms"} if "cancel" in defect else {}
    sign = script.sign_for(made)
    shown = [
        sign.shows(
            signs.Seen("", "mock", replies_of(made, defect=planted, **pace), "", sign.expected)
        )
        for planted in ([defect], [])
    ]
    assert shown == [True, False]
    assert undefined_in(script.script_for(made, sign)) == set()


def undefined_in(text):
    def used(table):
        own = {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
        return own.union(*map(used, table.get_children()))

    table = symtable.symtable(text, "repro.py", "exec")
    defined = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
    return used(table) - defined - set(dir(builtins))


def status_of(made, monkeypatch, **settings):
    text = script.script_for(made, script.sign_for(made))
    with in_thread(**settings) as mock:
        monkeypatch.setattr(sys, "argv", ["repro.py", f"http://127.0.0.1:{mock.port}"])
        with pytest.raises(SystemExit) as ended:
            exec(text, {"__name__": __name__})
    return ended.value.code


@pytest.mark.parametrize(
    ("defects", "status"), [(["no-done:7"], 1), ([], 0), (["no-done", "http-500"], 2)]
)
def test_a_script_repeats_a_flaky_case_and_says_when_it_cannot_tell(monkeypatch, defects, status):
    made = bundle(CASES["no-done"][0], *PLAIN, replays=Replays(tries=6, hits=2))
    assert status_of(made, monkeypatch, defect=defects) == status


def test_a_script_that_breaks_does_not_claim_the_defect(monkeypatch):
    assert status_of(bundle("abort:not-idle", *PLAIN), monkeypatch, without=["metrics"]) == 2


def test_a_stream_that_asks_for_no_usage_owes_none(monkeypatch):
    made = bundle("usage:over-max-tokens:chat", flight(1, chat(stream=True, max_tokens=2), CHAT))
    assert status_of(made, monkeypatch) == 0


def test_a_fingerprint_ignores_ids_and_times_but_not_content():
    made = bundle("sampling:echo-differs:completions", flight(1, TEXT | {"echo": True}))
    prints = [signs.fingerprint(replies_of(made, defect=d)) for d in ([], [], ["wrong-echo"])]
    assert prints[0] == prints[1] != prints[2]


def test_hostile_text_stays_text(tmp_path):
    evil = "'''\"\"\"\n```\nimport os; os.abort() # $(touch x) <script>\x1b[2J\ud800"
    made = bundle(f"done-marker:{evil}:completions", flight(1, TEXT | {"prompt": evil[:-1]}))
    made.finding.summary, made.root_cause = evil, RootCause("KeyError", evil)
    text = script.script_for(made, script.sign_for(made))
    imported = {n.names[0].name for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Import)}
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names
    (tmp_path / "repro.py").write_text(text)
    with in_thread(defect=["no-done"]) as mock:
        argv = [sys.executable, "-I", "-S", "repro.py", f"http://127.0.0.1:{mock.port}/v1"]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (1, "")
    assert "Expected: A stream ends" in done.stdout

    report = bug_report(made, "It was run.", has_script=True)
    assert "\x1b" not in report
    assert f"````text\n{evil[:7]}```\n" in report
    curl = next(line for line in report.splitlines() if line.startswith("curl "))
    assert shlex.split(curl)[-1] == made.flights[0].body


@pytest.mark.parametrize(("status", "lives"), [(200, True), (500, False)])
def test_the_script_asks_chat_where_a_gateway_has_no_completions(monkeypatch, status, lives):
    def send(url, request):
        return SimpleNamespace(status=status if request["path"] == CHAT else 404)

    monkeypatch.setattr("chaos.repro.standalone.client.send", send)
    assert gives_a_token("http://127.0.0.1:1", "mock", script._plainest()) is lives


@pytest.mark.parametrize(("without", "status"), [([], 0), (["responses-store"], 2)])
def test_a_server_that_stores_nothing_has_not_fixed_a_fetch(monkeypatch, without, status):
    made = bundle(CASES["stored-text-lost"][0], *stored(FETCH))
    assert status_of(made, monkeypatch, without=without) == status
