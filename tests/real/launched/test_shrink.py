import pytest

from tests.harness import clean_env, soak
from tests.repro.commands import bundle_of, command, restarts_of, shrunk_flights

pytestmark = [pytest.mark.vllm, pytest.mark.full]


def test_a_real_engine_death_shrinks_within_ten_restarts(tmp_path):
    env = clean_env(CHAOS_STANDIN_FATAL="frequency_penalty,bad_words")
    options = ["--workloads", "chat=4,sampling", "--seed", "1", "--until", "engine_death:*"]
    run = soak(tmp_path, "--standin", *options, env=env, timeout=900)
    words = ["shrink", bundle_of(run, "engine_death:IndexError"), "--out", "out", "--standin"]
    shrink = command(tmp_path, *words, env=env, timeout=1800)

    assert (shrink.status, restarts_of(shrink) <= 10) == (0, True), shrink.output
    (left,) = shrunk_flights(tmp_path / "out")
    plain = {"model", "prompt", "messages", "max_tokens"}
    assert left["body"].keys() - plain == {"frequency_penalty", "bad_words"}
