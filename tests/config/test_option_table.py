import json
import subprocess
import sys
from operator import attrgetter

import pytest
from typer.testing import CliRunner

from chaos.cli.app import app
from chaos.core.options import OPTIONS, options_from
from chaos.report.commands import soak_words
from chaos.scenario import Scenario
from tests.harness import ROOT


def test_a_new_option_is_one_row():
    argv = [sys.executable, "-m", "tests.config.one_more_option"]
    found = json.loads(subprocess.check_output(argv, cwd=ROOT, timeout=120))
    under_timeouts = {
        name: "--idle-timeout TIME" in text.partition("\nTimeouts:\n")[2].partition("\n\n")[0]
        for name, text in found["help"].items()
    }
    assert under_timeouts == {"soak": True, "replay": True, "shrink": True, "watch": False}
    assert found["seconds"] == [7, 8]
    assert found["words"] == ["--url", "http://127.0.0.1:1", "--idle-timeout", "7s"]
    assert "| `--idle-timeout TIME` | How long to rest. | `timeouts.idle` |" in found["page"]


def test_every_row_is_whole():
    for row in OPTIONS.values():
        assert (row.kind is bool) == (row.metavar is None), row.flag
        if row.key:
            attrgetter(row.key)(Scenario())
        assert not row.in_web_ui or "locust" in row.commands


def test_the_stored_words_parse_to_the_same_options(monkeypatch):
    rows = [row for row in OPTIONS.values() if "soak" in row.repeated_by and not row.redact]
    values = {row.name: {bool: True, str: "a b"}.get(row.kind, 0) for row in rows}
    given = {name: [one] if OPTIONS[name].is_repeatable else one for name, one in values.items()}
    options = options_from(given | {"standin": False, "scenario": "smoke", "server_command": ["x"]})
    parsed = []
    monkeypatch.setattr("chaos.run.entry.run_soak", parsed.append)
    CliRunner().invoke(app, ["soak", *soak_words(options, ["x"])])
    assert parsed == [options]


@pytest.mark.parametrize("urls", [[], ["--url", "http://127.0.0.1:1,http://127.0.0.1:2"]])
def test_a_watch_needs_one_url(urls):
    assert "Give one --url" in str(CliRunner().invoke(app, ["watch", *urls]).exception)
