import subprocess
import sys

import pytest
from typer.testing import CliRunner

from chaos import __version__
from chaos.cli import main
from chaos.cli.app import app
from chaos.config.settings import settings_from
from chaos.core.options import Options
from chaos.util.errors import UsageError
from tests.harness import CLI, ROOT


def invoke(*args):
    return CliRunner().invoke(app, [str(word) for word in args])


def test_version():
    assert invoke("--version").output == f"vllm-chaos {__version__}\n"


def test_the_list_of_checks_gives_each_one_a_sentence():
    words = " ".join(invoke("list", "checks").output.split())
    assert "structured A finished answer broke its schema, regex, choice or grammar. task" in words


def test_soak_passes_on_its_options_the_command_and_the_status(monkeypatch):
    given = []
    monkeypatch.setattr("chaos.run.entry.run_soak", lambda options: given.append(options) or 3)
    command = ["vllm", "serve", "--seed", "2", "--help", "--", "x"]
    result = invoke("soak", "smoke", "--seed", 0, "--header", "a: 1", "--strict", "--", *command)
    assert result.exit_code == 3
    assert given == [
        Options(scenario="smoke", seed=0, header=["a: 1"], strict=True, server_command=command)
    ]


def test_a_mistake_is_one_line_and_status_2(tmp_path):
    (tmp_path / "mine.toml").write_text('"\\u001b[2Jusers" = 1')
    argv = [*CLI, "soak", "mine.toml", "--", "true"]
    result = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "Error: mine.toml: \\x1b[2Jusers: Unknown key. Did you mean 'users'?\n"
    assert [path.name for path in tmp_path.iterdir()] == ["mine.toml"]


@pytest.mark.parametrize(
    ("argv", "function"),
    [
        (["soak"], "chaos.run.entry.settings_of_each"),
        (["upgrade", "--old", "a", "--new", "b"], "chaos.upgrade.entry.builds_of"),
    ],
)
def test_a_crash_of_ours_does_not_blame_the_server(argv, function, monkeypatch, capsys):
    monkeypatch.setattr(function, lambda *_: {}["ours"])
    monkeypatch.setattr(sys, "argv", ["vllm-chaos", *argv])
    for name in "survive_hangup", "hide_secrets":
        monkeypatch.setattr(f"{function.rpartition('.')[0]}.{name}", lambda *_: None)
    with pytest.raises(SystemExit) as exited:
        main()
    assert exited.value.code == 3
    assert "KeyError: 'ours'" in capsys.readouterr().err


def test_the_controller_never_imports_locust():
    code = "import sys, chaos.cli.app, chaos.run.entry; print({'locust','gevent'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"set()\n"


def test_init_writes_a_scenario_that_loads_with_or_without_its_comments(tmp_path):
    assert invoke("init", tmp_path / "new").exit_code == 0
    locustfile = "locustfiles/stream.py"
    assert (tmp_path / "new" / locustfile).read_text() == (ROOT / locustfile).read_text()
    file = tmp_path / "new/scenario.toml"
    options = Options(scenario=str(file), server_command=["vllm", "serve"])
    assert settings_from(options, {}).scenario.duration == 3600
    text = file.read_text()
    for start in ("seed", "[[waivers]]", "signature", "reason"):
        text = text.replace(f"# {start}", start)
    file.write_text(text)
    scenario = settings_from(options, {}).scenario
    assert (scenario.seed, len(scenario.waivers)) == (1, 1)


def test_init_keeps_what_exists(tmp_path):
    (tmp_path / "scenario.toml").write_text("mine")
    assert "Kept" in invoke("init", tmp_path).output
    assert (tmp_path / "scenario.toml").read_text() == "mine"


@pytest.mark.parametrize("name", ["file", "a" * 300], ids=["a file", "too long"])
def test_init_says_why_it_cannot_write(tmp_path, name):
    (tmp_path / "file").touch()
    error = invoke("init", tmp_path / name).exception
    assert isinstance(error, UsageError)
    assert str(error).startswith("Can't write")
