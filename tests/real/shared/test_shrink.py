import pytest

from tests.harness import soak
from tests.repro.commands import bundle_of, command, script_status, shrunk_flights

pytestmark = pytest.mark.vllm
LEAK = "text-leak:text-without-tokens-after-token-ids"


def test_a_real_stream_defect_shrinks_to_the_fields_that_matter(vllm_url, tmp_path):
    options = ["--workloads", "chat,tools,sampling=10", "--seed", "1", "--duration", "5m"]
    run = soak(tmp_path, "--url", vllm_url, *options, "--until", f"{LEAK}*", timeout=400)
    shrink = command(tmp_path, "shrink", bundle_of(run, LEAK), "--out", "out", "--url", vllm_url)

    assert shrink.status == 0, shrink.output
    (left,) = shrunk_flights(tmp_path / "out")
    assert left["body"].keys() - {"max_tokens"} == {"model", "prompt", "logprobs"}, left
    assert script_status(tmp_path / "out", vllm_url) == 1
