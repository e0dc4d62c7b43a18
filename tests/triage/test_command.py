import gzip
import json

import pytest
import typer
from typer.testing import CliRunner

from chaos.cli.triage import triage
from chaos.triage import Incident
from chaos.triage.summary import MAX_GROUPS, Summary
from chaos.util.errors import UsageError
from tests.triage.logs import CANCELLED, DEATH, KILLED, traceback

LOG = traceback(CANCELLED) * 2 + DEATH


def run(*arguments, stdin=None):
    app = typer.Typer()
    app.command()(triage)
    return CliRunner().invoke(app, [*map(str, arguments)], input=stdin, catch_exceptions=False)


def report(*arguments, stdin=None):
    return json.loads(run(*arguments, "--json", stdin=stdin).stdout)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_files_and_standard_input(tmp_path, encoding, pack):
    data = pack(LOG.encode(encoding))
    (tmp_path / "log").write_bytes(data)
    for found in (report(tmp_path / "log"), report("-", stdin=data)):
        assert (found["engine_deaths"], found["cancelled_errors"]) == (1, 2)
        summary = [
            (one["kind"], one["count"], one["root_cause"]["type"]) for one in found["incidents"]
        ]
        assert summary == [
            ("engine_death", 1, "RuntimeError"),
            ("cancelled_error", 2, "CancelledError"),
        ]


def test_a_log_that_was_truncated_under_its_writer():
    assert report("-", stdin=bytes(4099) + LOG.encode())["engine_deaths"] == 1


def test_each_log_is_its_own_server(tmp_path):
    (tmp_path / "log").write_text(KILLED)
    (death,) = report(tmp_path / "log", "-", stdin=KILLED)["incidents"]
    assert (death["count"], death["root_cause"]) == (2, None)


def test_a_cut_gzip_is_read_as_far_as_it_goes():
    result = run("-", "--json", stdin=gzip.compress(LOG.encode())[:-9])
    assert json.loads(result.stdout)["engine_deaths"] == 1
    assert "cut short" in result.stderr


def test_an_empty_log():
    assert report("-", stdin="")["incidents"] == []


def test_only_check_turns_a_death_into_status_1():
    assert run("-", stdin=DEATH).exit_code == 0
    assert run("-", "--check", stdin=DEATH).exit_code == 1
    assert run("-", "--check", stdin=traceback(CANCELLED)).exit_code == 0


def test_the_text_names_cause_frame_requests_and_advice():
    text = run("-", stdin=DEATH).stdout
    for part in ("illegal memory", "gpu_model_runner.py:12", "cmpl-b2", "CUDA_LAUNCH_BLOCKING"):
        assert part in text


def test_log_text_cannot_act_on_the_terminal():
    text = run("-", stdin=traceback("OSError: [red]a[/red] \x1b]0;title\x07")).stdout
    assert "[red]a[/red] \\x1b]0;title\\x07" in text


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "No such file"),
        (b"PK\x03\x04....", "zip archive"),
        (b"\x1f\x8b" + b"x" * 20, "Cannot"),
    ],
)
def test_unreadable_logs(tmp_path, content, complaint):
    if content:
        (tmp_path / "log").write_bytes(content)
    with pytest.raises(UsageError, match=complaint):
        run(tmp_path / "log")


def test_groups_are_limited_but_counts_are_not():
    summary = Summary()
    for n in range(MAX_GROUPS + 5):
        summary.add(Incident("exception", 0, (f"{n}",), None, ""), "log")
    summary.add(Incident("engine_death", 0, ("x",), None, ""), "log")
    groups = summary.groups()
    assert (groups[0].first.signature, groups[-1].count) == ("engine_death:x", 5)
    assert len(groups) == MAX_GROUPS + 2
