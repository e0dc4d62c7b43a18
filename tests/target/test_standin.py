import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from chaos.cli import standin as command
from chaos.target.standin import DEFAULT_MODEL, standin_launch, standin_version
from chaos.util.errors import UsageError


def serve_args(*args):
    argv, _ = standin_launch(args, env={})
    return argv[argv.index("serve") + 1 :]


def test_no_arguments_serve_the_default_model_with_tools_on_loopback():
    args = serve_args()
    assert args[:3] == [DEFAULT_MODEL, "--host", "127.0.0.1"]
    assert "--enable-auto-tool-choice" in args
    assert Path(args[args.index("--chat-template") + 1]).is_file()


@pytest.mark.parametrize("given", [["org/model"], ["--model", "org/model"], ["--model=org/model"]])
def test_another_model_keeps_its_own_template(given):
    args = serve_args(*given)
    assert args[: len(given)] == given
    assert not {DEFAULT_MODEL, "--chat-template", "--tool-call-parser"} & set(args)
    assert "--language-model-only" in args


@pytest.mark.parametrize(
    ("given", "family", "parser"),
    [
        (["--tool-call-parser", "glm47"], "glm", "glm47"),
        (["--tool_call_parser=openai"], "gpt-oss", "openai"),
        (["--reasoning-parser", "qwen3"], "qwen3", "qwen3_json"),
        (["--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"], "qwen3", "hermes"),
        (["--tool-call-parser", "glm45", "--reasoning-parser", "deepseek_r1"], "glm", "glm45"),
        (["--reasoning-parser", "olmo3"], None, "hermes"),
        (["org/model", "--tool-call-parser", "glm47"], None, "glm47"),
    ],
)
def test_a_familys_parser_brings_its_tokenizer_unless_a_model_is_named(given, family, parser):
    argv, env = standin_launch(given, env={"XDG_CACHE_HOME": "/cache"})
    model = argv[argv.index("serve") + 1]
    assert env["CHAOS_STANDIN_TOOL_PARSER"] == parser
    assert env.get("CHAOS_STANDIN_FAMILY") == family
    assert model.startswith(f"/cache/vllm-chaos/standin/{family}-") == bool(family)


def test_the_users_options_replace_the_defaults_however_they_are_spelled():
    args = serve_args("--host=::1", "--max_model_len", "99", "--no-enforce-eager")
    assert not {"--host", "--max-model-len", "--enforce-eager"} & set(args)


def test_a_config_file_replaces_the_defaults_too(tmp_path):
    config = tmp_path / "serve.yaml"
    config.write_text('model: "org/model"\nmax_model_len: 99\n')
    assert not {DEFAULT_MODEL, "--max-model-len"} & set(serve_args("--config", str(config)))
    with pytest.raises(UsageError, match=r"missing\.yaml"):
        serve_args("--config", str(tmp_path / "missing.yaml"))


@pytest.mark.parametrize(
    "text",
    [
        "{model: org/model, max_model_len: 99}",
        "\ufeff---\r\n  model:\r\n    org/model  # ours\r\n\r\n  'max-model-len' : 99\r\n",
        "<<: &base\n  model: org/model\nmax-model-len: 99\n",
    ],
)
def test_a_config_file_may_be_any_yaml(tmp_path, text):
    (config := tmp_path / "serve.yaml").write_text(text)
    assert not {DEFAULT_MODEL, "--max-model-len"} & set(serve_args("--config", str(config)))


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"model: [", "not valid YAML"),
        (b"model: \xff", "not valid YAML"),
        (b"seed: 2026-13-45", "not valid YAML"),
        (b"", "must hold options"),
        (b"- model", "must hold options"),
        pytest.param(b"[" * 600, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_config_file_is_refused_with_its_cause(tmp_path, content, why):
    (config := tmp_path / "serve.yaml").write_bytes(content)
    with pytest.raises(UsageError, match=why):
        serve_args("--config", str(config))


def test_the_users_environment_is_kept_and_cannot_hide_the_plugin():
    own = {"PYTHONPATH": "/own", "VLLM_PLUGINS": "theirs", "OMP_NUM_THREADS": "4"}
    _, env = standin_launch([], env={**own, "VLLM_TARGET_DEVICE": "cpu"})
    assert env["PYTHONPATH"].split(os.pathsep)[1:] == ["/own"]
    assert (env["VLLM_PLUGINS"], env["OMP_NUM_THREADS"]) == ("theirs,chaos_standin", "4")
    assert env["VLLM_NO_USAGE_STATS"] == "1"
    assert "VLLM_TARGET_DEVICE" not in env


def test_bad_pacing_is_refused_before_anything_starts():
    with pytest.raises(UsageError, match="CHAOS_STANDIN_TOKEN_MS"):
        standin_launch([], env={"CHAOS_STANDIN_TOKEN_MS": "soon"})


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return str(folder / "bin" / "python")


LOAD_PLUGINS = """
from importlib.metadata import entry_points
from importlib.util import find_spec
import vllm_chaos_standin.model
[plugin] = entry_points(group="vllm.platform_plugins")
print(plugin.load()(), find_spec("chaos"), find_spec("model"))
"""


def test_the_plugin_loads_alone_in_another_python_and_only_acts_when_switched_on(bare_python):
    def load(env):
        return subprocess.check_output([bare_python, "-Bc", LOAD_PLUGINS], env=env, text=True)

    _, env = standin_launch([], env={})
    assert load(env) == "vllm_chaos_standin.adapter.platform.StandinPlatform None None\n"
    del env["CHAOS_STANDIN"]
    assert load(env) == "None None None\n"


def why_unavailable(python):
    with pytest.raises(UsageError) as refusal:
        standin_version(python)
    return str(refusal.value)


def test_a_python_without_vllm_is_told_of_the_alternatives(bare_python):
    assert "vllm-chaos mock" in why_unavailable(bare_python)
    assert ("`vllm` extra" in why_unavailable(bare_python)) == (sys.platform == "linux")
    assert "/no/such/python" in why_unavailable("/no/such/python")


def invoke(*args):
    app = typer.Typer()
    passthrough = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(context_settings=passthrough)(command.standin)
    return CliRunner().invoke(app, args, catch_exceptions=False)


def test_the_command_keeps_its_options_and_hands_over_the_rest(monkeypatch):
    started = []
    monkeypatch.setattr(command, "standin_version", lambda _: "0.35.0")
    monkeypatch.setattr(os, "execve", lambda *call: started.append(call))
    invoke("--step-time", "0.5s", "org/model", "-tp", "2", "--port=9", "--token-time", "0")
    [(_, argv, env)] = started
    assert argv[argv.index("serve") + 1 :][:4] == ["org/model", "-tp", "2", "--port=9"]
    assert (env["CHAOS_STANDIN_STEP_MS"], env["CHAOS_STANDIN_TOKEN_MS"]) == ("500", "0")


@pytest.mark.parametrize("duration", ["10", "2h"])
def test_the_command_names_a_bad_duration(duration):
    with pytest.raises(UsageError, match=f"--step-time: '{duration}'"):
        invoke("--step-time", duration)
