import subprocess

import pytest

from chaos.target.emulator import emulator_caveat, emulator_launch, has_random_weights
from tests.harness import CLI


def served(*args, env=None):
    argv, env = emulator_launch(args, env=env or {})
    return argv[argv.index("serve") + 1 :], env


def test_with_no_model_it_serves_the_tiny_one_on_loopback():
    assert served("-tp", "2")[0] == ["tiny", "-tp", "2", "--host", "127.0.0.1"]


def test_a_given_model_and_host_are_kept():
    assert served("org/name", "--host=::1")[0] == ["org/name", "--host=::1"]


def test_the_shrink_flag_may_come_before_the_model():
    assert served("--shrink-model", "org/name")[0][:2] == ["org/name", "--shrink-model"]


def test_the_environment_cannot_switch_on_a_gpu_or_the_stand_in():
    _, env = served(env={"CUDA_VISIBLE_DEVICES": "0", "CHAOS_STANDIN": "1", "VLLM_PLUGINS": "a"})
    assert env["CUDA_VISIBLE_DEVICES"] == ""
    assert env["CHAOS_STANDIN"] != "1"
    assert env["VLLM_PLUGINS"] == "a,chaos_emulator"


@pytest.mark.parametrize(
    ("args", "random"),
    [
        ([], True),
        (["--port", "1"], True),
        (["tiny-mamba"], True),
        (["org/name", "--shrink-model"], True),
        (["org/name", "--shrink_model"], True),
        (["org/name", "--load-format", "dummy"], True),
        (["org/name"], False),
        (["--model", "org/name"], False),
    ],
)
def test_which_weights_are_random(args, random):
    assert has_random_weights(args) is random


def test_a_config_file_can_name_the_model(tmp_path):
    config = tmp_path / "serve.yaml"
    config.write_text("model: org/name\n")
    assert "tiny" not in served("--config", str(config))[0]
    assert not has_random_weights(["--config", str(config)])


def test_only_an_untried_release_has_a_caveat():
    assert emulator_caveat("0.36.1") is None
    assert "0.19.1" in emulator_caveat("0.19.1")


def test_a_python_that_is_not_there_is_a_usage_error(tmp_path):
    command = [*CLI, "emulator", "--vllm-python", str(tmp_path / "none")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert "is no program" in done.stderr
    assert "Traceback" not in done.stderr
