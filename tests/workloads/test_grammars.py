import json

import pytest

from chaos.wire import Profile
from chaos.workloads.own import Own

HI = {"messages": [{"role": "user", "content": "Hi"}]}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("Which tools do I need?", False),
        (HI | {"tools": [], "response_format": {"type": "text"}}, False),
        (HI | {"tools": [{"type": "function"}]}, True),
        (HI | {"response_format": {"type": "json_object"}}, True),
        (HI | {"guided_regex": "a+"}, True),
        ({"input": "Hi", "text": {"format": {"type": "json_schema"}}}, True),
    ],
)
def test_own_compiles_grammars_only_if_a_record_does(record, expected, tmp_path):
    file = tmp_path / "own.jsonl"
    file.write_text(f'"Hello"\n{json.dumps(record)}\n')
    profile = Profile("model", 4096, features=frozenset({"chat", "responses"}))
    assert Own(profile, {"file": str(file)}).compiles_grammars == expected
