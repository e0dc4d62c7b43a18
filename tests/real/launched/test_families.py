"""The stand-in's calls for each family, against vLLM's own grammars and parsers."""

import json
import subprocess
import sys

import pytest

from chaos.target.standin import standin_environment
from tests.harness import ROOT, soaking

pytestmark = [pytest.mark.vllm, pytest.mark.full]


def test_every_parser_reads_back_what_was_written_but_for_the_known_defects(tmp_path):
    argv = [sys.executable, "-m", "tests.real.launched.parse_families", str(tmp_path), "30"]
    env = standin_environment() | {"VLLM_LOGGING_LEVEL": "CRITICAL"}
    done = subprocess.run(argv, cwd=ROOT, env=env, capture_output=True, timeout=900, check=True)
    problems = [json.loads(line) for line in done.stdout.splitlines()]
    assert {each["parser"] for each in problems} == {"qwen3_json", "deepseek_v3", "deepseek_v31"}
    for each in problems:
        is_hermes_defect = '{"arguments":' in each["text"] or each["problem"] == "text-end-lost"
        assert is_hermes_defect if each["parser"] == "qwen3_json" else each["step"] == 5, each


@pytest.mark.parametrize(
    ("parser", "workload", "signature", "defect"),
    [
        ("deepseek_v31", "tools", "tool-calls:arguments-not-json:chat", "deepseek-lost-arguments"),
        ("openai", "responses", "tool-calls:call-despite-none:responses", "gpt-oss-ignores-none"),
    ],
)
def test_a_soak_finds_a_parsers_defect(tmp_path, parser, workload, signature, defect):
    options = ["--standin", "--workloads", workload, "--faults", "none", "--duration", "5m"]
    server = ["--", "vllm", "serve", "--tool-call-parser", parser]
    with soaking(tmp_path, *options, "--seed", "1", "--until", signature, *server) as run:
        run.finish(timeout=1200)
    assert {each["signature"]: each["known"] for each in run.verdict["findings"]}[
        signature
    ] == defect
