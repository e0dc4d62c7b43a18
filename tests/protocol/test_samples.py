"""Streams from vLLM with real weights, where a checkout has them beside it."""

import json
from pathlib import Path

import pytest

from chaos.protocol import open_reader

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "streams"
DEFECTIVE = "completion-prompt-ends-mid-character"
REJECTED = "rejected-too-many-logprobs"
CORRECT = sorted({path.stem for path in SAMPLES.glob("*.sse")} - {DEFECTIVE, REJECTED})

pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no shared samples")


def read_sample(name):
    request = json.loads((SAMPLES / f"{name}.request.json").read_bytes())
    reader = open_reader(request["path"], request["body"])
    reader.feed((SAMPLES / f"{name}.sse").read_bytes(), 1.0)
    reader.finish()
    return reader


@pytest.mark.parametrize("name", CORRECT)
def test_correct_stream_passes(name):
    reader = read_sample(name)
    assert reader.violations == []
    assert reader.done
    assert reader.error is None
    assert all(choice.finish_reason for choice in reader.answer().choices)
    assert 0 < len(reader.token_times) <= reader.answer().usage.completion_tokens


def test_repeated_prompt_is_a_leak():
    [violation] = read_sample(DEFECTIVE).violations
    assert violation.check == "text-leak"
    assert "The 👉" in violation.evidence


def test_refusal_inside_a_stream_is_an_error_and_no_violation():
    reader = read_sample(REJECTED)
    assert (reader.error.code, reader.violations) == (400, [])
