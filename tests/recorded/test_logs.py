"""Whole logs of vLLM 0.36.0. See record.py."""

from pathlib import Path

import pytest

from tests.triage.logs import read
from tests.triage.wrappings import gist, wrap

# Each incident's kind, and the type of its root cause.
EXPECTED = {
    "engine-killed": [("exception", "VLLMValidationError"), ("engine_death", None)],
    "error-in-step": [("engine_death", "IndexError")],
    "bad-request-then-stop": [("orderly_stop", None)],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_log_gives_its_incidents_behind_any_prefix(name):
    log = Path(__file__).with_name(f"{name}.log").read_text(encoding="utf-8")
    incidents = read(log)
    assert [(i.kind, i.root_cause and i.root_cause.type) for i in incidents] == EXPECTED[name]
    assert gist(read(wrap(log, "tag-with-time", "docker-json"))) == gist(incidents)
