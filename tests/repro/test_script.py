"""A script tells a defective server from a sound one, and holds nothing but our own code."""

import ast
import shlex
import subprocess
import sys

import pytest

from chaos.repro import script
from chaos.repro.bug_report import bug_report
from chaos.repro.standalone import client, signs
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
CASES = {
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
    made = bundle(CASES[defect][0], *CASES[defect][1])
    sign = script.sign_for(made)
    shown = [
        sign.shows(signs.Seen("", "mock", replies_of(made, defect=planted), "", sign.expected))
        for planted in ([defect], [])
    ]
    assert shown == [True, False]
    compile(script.script_for(made, sign), "repro.py", "exec")


def test_a_fingerprint_ignores_ids_and_times_but_not_content():
    made = bundle("sampling:echo-differs:completions", flight(1, TEXT | {"echo": True}))
    prints = [signs.fingerprint(replies_of(made, defect=d)) for d in ([], [], ["wrong-echo"])]
    assert prints[0] == prints[1] != prints[2]


def test_hostile_text_stays_text(tmp_path):
    evil = "'''\"\"\"\n```\nimport os; os.abort() # $(touch x) <script>\x1b[2J\ud800"
    made = bundle(f"done-marker:{evil}", flight(1, TEXT | {"prompt": evil}))
    made.finding.summary, made.root_cause = evil, RootCause("KeyError", evil)
    text = script.script_for(made, script.sign_for(made))
    imported = {n.names[0].name for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Import)}
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names
    (tmp_path / "repro.py").write_text(text)
    with in_thread(defect=["no-done"]) as mock:
        argv = [sys.executable, "-I", "-S", "repro.py", f"http://127.0.0.1:{mock.port}/v1"]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) in ((0, ""), (1, ""))
    assert "Expected: A stream ends" in done.stdout

    report = bug_report(made, "It was run.", has_script=True)
    assert "\x1b" not in report
    assert f"````text\n{evil[:7]}```\n" in report
    curl = next(line for line in report.splitlines() if line.startswith("curl "))
    assert shlex.split(curl)[-1] == made.flights[0].body
