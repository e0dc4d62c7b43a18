"""Whole runs against the mock, for what takes the load's own client or the controller."""

import pytest

from tests.harness import mock_command, soak

pytestmark = pytest.mark.slow
ALL = "chat,completions,tools,responses,sampling,structured,pressure,boundary,twins,own"


def run_with(tmp_path, workloads, *mock_options, scenario="", faults="none", duration="3s"):
    (tmp_path / "prompts.jsonl").write_text('"Tell me about rivers."\n')
    own = '[workloads.own]\nfile = "prompts.jsonl"\n[server]\ndeterministic = true\n'
    (tmp_path / "s.toml").write_text(own + scenario)
    options = ["--workloads", workloads, "--duration", duration, "--users", "16", "--seed", "1"]
    options += ["--faults", faults] if faults else []
    return soak(tmp_path, "s.toml", *options, "--", *mock_command(*mock_options))


def test_all_workloads_pass_together_and_say_what_they_leave_out(tmp_path):
    without = ["--without", "system-role"]
    run = run_with(tmp_path, ALL, *without, faults="disconnect-rst", duration="6s")
    assert (run.status, run.signatures()) == (0, set()), run.output
    assert min(run.totals["rejected"], run.totals["abandoned"]) > 0
    assert "responses with system-role. Start vLLM with a --chat-template" in run.output


def test_a_named_workload_that_the_server_lacks_is_skipped_with_the_flag(tmp_path):
    run = run_with(tmp_path, "chat,tools", "--without", "tools", duration="1s")
    assert run.status == 3, run.output
    assert "--enable-auto-tool-choice" in run.output


def test_contamination_shows_in_streams_that_never_end(tmp_path):
    defects = ["--defect", "contamination", "--defect", "no-done"]
    drops = '[[faults]]\nname = "disconnect-rst"\nshare = 1\n'
    run = run_with(tmp_path, "chat", *defects, scenario=drops, faults=None)
    [finding] = [f for f in run.verdict["findings"] if f["check"] == "contamination"]
    assert finding["signature"] == "contamination:marker-in-text:chat"
    assert any("dropped" in evidence for evidence in finding["evidence"])


@pytest.mark.parametrize(
    ("defect", "how"), [("differs-after-abort", "after-abort"), ("reused-id-leaks", "reused-id")]
)
def test_twins_find_what_an_abort_leaves_behind(tmp_path, defect, how):
    run = run_with(tmp_path, "twins", "--defect", defect)
    assert f"twins:{how}-text-start-added:completions" in run.signatures(), run.output
    assert not any(":stream-" in signature for signature in run.signatures())


def test_a_server_that_dies_in_a_trial_fails_the_run_with_the_cause(tmp_path):
    run = run_with(tmp_path, "structured", "--defect", "engine-death", duration="1s")
    assert run.status == 1, run.output
    assert "illegal memory access" in run.output
    assert "It was not tried, since the server went down" in run.output


def test_an_extra_body_reaches_the_load(tmp_path):
    extra = "[client.extra_body]\nseed = 3\nchat_template_kwargs = { enable_thinking = false }\n"
    run = run_with(tmp_path, "chat,tools", scenario=extra, duration="2s")
    assert (run.status, run.signatures()) == (0, set()), run.output


def test_a_pooling_server_is_killed_and_passes_without_a_word_of_other_workloads(tmp_path):
    options = ["--duration", "3s", "--users", "2", "--faults", "kill-engine,disconnect-rst"]
    run = soak(tmp_path, *options, "--", *mock_command("--runner", "pooling"))
    assert run.status == 0, run.output
    assert list(run.verdict["workloads"]) == ["embeddings"]
    assert run.totals["injected_deaths"] == 1
    assert "the workload" not in run.output
