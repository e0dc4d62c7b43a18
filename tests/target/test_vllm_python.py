"""--vllm-python, with environments whose vLLM is a few lines."""

import shutil
import venv
from types import SimpleNamespace

import pytest

from chaos.config.launch import has_random_weights, launch_for
from chaos.config.resumed import resumed_options
from chaos.config.settings import settings_from
from chaos.core.options import options_from
from chaos.events import RunStarted, Simulator
from chaos.scenario import Scenario
from chaos.target.address import url_of_command
from chaos.util.errors import UsageError
from tests.harness import soak

FAILS_TO_START = "from vllm.v1.worker import moved_elsewhere"


def environment_with(version, folder, main=""):
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/python*/site-packages")
    for name, text in {
        "vllm/__init__.py": "",
        "vllm/entrypoints/cli/main.py": main,
        f"vllm-{version}.dist-info/METADATA": f"Name: vllm\nVersion: {version}\n",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    return folder


def launch(python, *command):
    return launch_for(options_from({"vllm_python": str(python), "server_command": command}), {})


@pytest.mark.parametrize(("version", "fits_the_cache"), [("0.34.0", True), ("0.10.2", False)])
def test_it_launches_the_standin_with_the_options_of_that_release(
    tmp_path, version, fits_the_cache
):
    home = environment_with(version, tmp_path / "an env")
    for named in (home, home / "bin/python"):
        command, env, caveat, simulator = launch(named, "vllm", "serve", "org/model")
        # Not the file that the link leads to, which is outside the environment.
        assert command[0] == str(home / "bin/python")
        assert ("org/model" in command, env["CHAOS_STANDIN"], caveat) == (True, "1", None)
        assert ("--max-model-len" in command) == fits_the_cache
        assert simulator == Simulator("standin", version, is_guessed=False)


def test_what_cannot_work_is_refused_by_name(tmp_path):
    (tmp_path / "notes.txt").touch()
    for named, why in [
        (tmp_path / "absent", "absent is no program"),
        (tmp_path / "notes.txt", "notes.txt is no program"),
        (tmp_path, "no virtual environment"),
        ("", "is no program"),
        ("~no-such-user/env", "env is no program"),
        (shutil.which("echo"), "not Python"),
        (environment_with("0.5.4", tmp_path / "old"), "0.5.4 has no platform plugins"),
    ]:
        with pytest.raises(UsageError, match=why):
            launch(named)
    with pytest.raises(UsageError, match="With --vllm-python, the command"):
        launch(tmp_path / "old", "python", "serve.py")


def test_a_checkout_in_the_current_directory_is_not_taken_for_its_vllm(tmp_path, monkeypatch):
    home = environment_with("0.10.2", tmp_path / "env")
    (tmp_path / "vllm.egg-info").mkdir()
    (tmp_path / "vllm.egg-info/PKG-INFO").write_text("Name: vllm\nVersion: 0.36.0.dev1\n")
    monkeypatch.chdir(tmp_path)
    command, _, caveat, _ = launch(home)
    assert ("--max-model-len" in command, caveat) == (False, None)


def test_an_unknown_release_that_fails_is_not_blamed(tmp_path):
    home = environment_with("0.31.0", tmp_path / "env", FAILS_TO_START)
    run = soak(tmp_path, "--vllm-python", home)
    error = run.output.partition("Error: ")[2]
    assert run.status == 2
    assert "vllm.v1" in error
    assert "0.31.0 is new to the stand-in" in error


def test_the_adapter_of_an_unknown_release_is_marked_as_guessed(tmp_path):
    simulator = launch(environment_with("0.99.0", tmp_path)).simulator
    assert simulator == Simulator("standin", "0.99.0", is_guessed=True)


def test_the_emulator_takes_the_standins_place_in_that_python(tmp_path):
    home = environment_with("0.99.0", tmp_path)
    settings = settings_from(options_from({"vllm_python": str(home), "emulator": True}), {})
    assert settings.command[0] == str(home / "bin/python")
    assert settings.env["CHAOS_EMULATOR"] == "1"
    assert settings.simulator == Simulator("emulator", "0.99.0", is_guessed=True)
    assert settings.scenario.server.random_weights
    with pytest.raises(UsageError, match="not both"):
        options_from({"standin": True, "emulator": True})


@pytest.mark.parametrize(
    ("simulator", "serve", "is_random"),
    [
        ("emulator", "", True),
        ("emulator", "tiny-vision", True),
        ("emulator", "org/model --shrink-model", True),
        ("emulator", "org/model", False),
        (None, "org/model --load_format=dummy", True),
        (None, "tiny", False),
        ("standin", "--load-format dummy", False),
    ],
)
def test_random_weights_are_told_from_the_command(simulator, serve, is_random):
    given = {"server_command": ["vllm", "serve", *serve.split()]}
    options = options_from(given | ({simulator: True} if simulator else {}))
    assert has_random_weights(options) == is_random


@pytest.mark.parametrize(
    ("began", "given", "why"),
    [
        (Simulator("emulator"), {"standin": True}, "began with --emulator"),
        (Simulator("standin"), {}, "began with --standin"),
        (None, {"emulator": True}, "began without --emulator"),
    ],
)
def test_a_resumed_run_keeps_its_simulator(began, given, why):
    started = RunStarted(0, "0.1", "smoke", Scenario(), "", ["vllm"], False, simulator=began)
    with pytest.raises(UsageError, match=why):
        resumed_options(options_from(given), SimpleNamespace(starts=[started]))


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ({"url": ["http://127.0.0.1:8123/v1"]}, "http://127.0.0.1:8123"),
        ({"url": ["http://[::1]:8123"]}, "http://[::1]:8123"),
        (
            {"url": ["http://127.0.0.1:9"], "direct_url": ["http://127.0.0.1:8123"]},
            "http://127.0.0.1:8123",
        ),
    ],
)
def test_a_simulator_listens_where_the_run_looks_for_it(tmp_path, given, url):
    given |= {"vllm_python": str(environment_with("0.99.0", tmp_path))}
    assert url_of_command(settings_from(options_from(given), {}).command) == url


def test_a_simulator_is_not_launched_for_a_url_of_another_host(tmp_path):
    given = {
        "url": ["http://a.invalid"],
        "vllm_python": str(environment_with("0.99.0", tmp_path)),
    }
    with pytest.raises(UsageError, match="launched on this host"):
        settings_from(options_from(given), {})
