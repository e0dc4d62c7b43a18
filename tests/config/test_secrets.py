import shlex

import pytest

from chaos import events
from chaos.config.resumed import Earlier
from chaos.config.secrets import as_stored, hide_keys, redactor_for
from chaos.config.settings import settings_of_each
from chaos.core.options import Options
from chaos.scenario import FaultChoice, Scenario
from chaos.store.journal import redacted
from chaos.util.errors import UsageError


@pytest.mark.parametrize(
    "line",
    [
        "env HF_TOKEN=sesame vllm serve m",
        "env 'DB_PASSWORD=open sesame' vllm serve m",
        "docker run -e AWS_SECRET_ACCESS_KEY=sesame image",
        "vllm serve m --hf_token sesame",
        "vllm serve m --api-key first sesame",
        "sh -c 'export HF_TOKEN=sesame; vllm serve m'",
        "sh -c 'vllm serve m --api-key \"sesame\"'",
        """vllm serve m --model-loader-extra-config '{"s3_secret": "sesame"}'""",
        "vllm serve https://me:sesame@host/m",
        "vllm serve 'https://host/m?v=1&sig=sesame'",
        "curl -H 'Authorization: Bearer sesame' -u me:sesame host",
    ],
)
def test_a_secret_in_a_command_is_found(line):
    command = shlex.split(line)
    assert "sesame" not in " ".join(hide_keys(command))
    assert "sesame" not in redactor_for(Scenario(), {}, {}, command).text(line)


def test_what_a_bug_report_needs_is_no_secret(tmp_path):
    command = shlex.split(
        "env TOKENIZERS_PARALLELISM=false vllm serve org/Meta-Llama-3-8B --tokenizer t "
        '--max-num-batched-tokens 8192 --ssl-keyfile k.pem --hf-overrides \'{"eos_token": "end"}\''
    )
    headers = {"x-model": "org/Meta-Llama-3-8B", "accept": "application/json", "x-team": "search"}
    env = {"SSH_KEY": str(tmp_path), "MAX_TOKENS": "100000000", "VLLM_API_KEY": "EMPTY"}
    assert hide_keys(command) == command
    assert not redactor_for(Scenario(), headers, env, command).secrets


@pytest.mark.parametrize("key", ["chat", "127", "failed", "error"])
def test_a_key_that_is_one_of_our_words_spoils_no_count_or_address(key):
    redactor = redactor_for(Scenario(), {}, {"VLLM_API_KEY": key})
    tally = events.Tally(1, [events.Count("chat", "failed", "cut", 1)], exercised={"chat": 1})
    assert redacted(tally, redactor).counts == tally.counts
    start = events.RunStarted(1, "1", "mine", Scenario(), "http://127.0.0.1:1", [], False)
    assert redacted(start, redactor) == start


SCENARIO = """
on_exit = ["true", "sesame"]
faults = [{ name = "command", inject = ["true", "sesame"] }]
"""
BODY = '{"api_key": "open-sesame"}'


def test_a_resumed_run_gets_its_secrets_again_and_keeps_omitting_prompts(tmp_path):
    (file := tmp_path / "own.toml").write_text(SCENARIO)
    url = "http://127.0.0.1:1"
    (first,) = settings_of_each(Options(scenario=str(file), url=url, extra_body=BODY))
    start = events.RunStarted(1, "1", str(file), as_stored(first.scenario), url, [], False)
    start.soak_words = ["--omit-prompts"]
    earlier = Earlier([redacted(start, first.redactor)], None)
    assert "sesame" not in str(earlier)
    with pytest.raises(UsageError, match="extra body's secrets are not stored"):
        settings_of_each(Options(), earlier)
    for name in str(file), None:
        (again,) = settings_of_each(Options(scenario=name, extra_body=BODY), earlier)
        assert (again.scenario, again.options.omit_prompts) == (first.scenario, True)
    for change in (lambda: file.write_text(SCENARIO.replace("true", "echo")), file.unlink):
        change()
        with pytest.raises(UsageError, match="on_exit, command are not stored"):
            settings_of_each(Options(extra_body=BODY), earlier)


def test_the_name_of_an_injected_exception_is_no_secret():
    fault = FaultChoice("raise-in-step", options={"exception": "ZeroDivisionError"})
    assert not redactor_for(Scenario(faults=[fault]), {}, {}).secrets
