import pytest

from tests.harness import soak
from tests.repro.commands import bundle_of, command, shrunk_flights

pytestmark = [pytest.mark.vllm, pytest.mark.full]
DEATH = "engine_death:ValueError:add_request:too-many-allowed-token-ids"


def test_boundary_finds_a_fatal_list_in_the_model_runner_and_shrinks_it(tmp_path):
    options = ["--workloads", "boundary", "--duration", "10m", "--seed", "3"]
    until = ["--until", "fatal-input:allowed_token_ids"]
    run = soak(tmp_path, "--emulator", *options, *until, timeout=1800)
    assert "fatal-input:allowed_token_ids" in run.signatures(), run.output
    words = ["shrink", bundle_of(run, DEATH), "--out", "out", "--emulator"]
    shrink = command(tmp_path, *words, timeout=1800)

    assert shrink.status == 0, shrink.output
    (left,) = shrunk_flights(tmp_path / "out")
    plain = {"model", "prompt", "messages", "max_tokens"}
    assert left["body"].keys() - plain == {"allowed_token_ids"}
