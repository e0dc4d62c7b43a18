"""Chat's short path for chunks of text reports just what the general path would."""

from copy import deepcopy
from unittest.mock import patch

import pytest

from chaos.protocol import Limits
from chaos.protocol.chat import ChatReader
from chaos.protocol.wire import ChatMessage, Chunk, Logprobs, Part
from tests.protocol.build import CHAT, COUNTED, DONE, chunk, observed, read, token, usage
from tests.protocol.test_properties import ODD_VALUES, slots

BODY = COUNTED | {"logprobs": True, "top_logprobs": 2}
TEXT = chunk("a", tokens=[token("a", top=(-0.5, -2))])
ENDING = [chunk(finish="stop"), usage(4), DONE]
CALL = {"index": 0, "id": "x", "function": {"name": "f"}}
VALUES = [*ODD_VALUES, 1, "stop", [7], [CALL], usage(1, total=99)["usage"]]


def assert_paths_agree(body, *events, **traits):
    def outcome():
        reader = read(CHAT, body, *events, **traits)
        return observed(reader), reader.token_times, reader._room

    with patch.object(ChatReader, "_choice_amid_text", lambda _: None):
        general = outcome()
    assert repr(outcome()) == repr(general)


def with_every_field():
    whole = dict.fromkeys(Chunk.__struct_fields__) | deepcopy(TEXT)
    part = whole["choices"][0] = dict.fromkeys(Part.__struct_fields__) | whole["choices"][0]
    part["delta"] = dict.fromkeys(ChatMessage.__struct_fields__) | part["delta"]
    part["logprobs"] = dict.fromkeys(Logprobs.__struct_fields__) | part["logprobs"]
    return whole


def test_text_takes_the_short_path():
    with patch.object(ChatReader, "_take", autospec=True, side_effect=ChatReader._take) as general:
        reader = read(CHAT, BODY, TEXT, TEXT, with_every_field(), finish=False)
    assert (general.call_count, reader.answer().choices[0].text) == (1, "aaa")


def test_any_value_in_any_field():
    event = with_every_field()
    for container, key in list(slots(event)):
        usual = container[key]
        for container[key] in VALUES:
            assert_paths_agree(BODY, TEXT, TEXT, event, TEXT, *ENDING)
        container[key] = usual


@pytest.mark.parametrize("before", [DONE, chunk(finish="stop"), usage(1), b"data: {\n\n"])
def test_text_after_something_else(before):
    assert_paths_agree(BODY, TEXT, TEXT, before, TEXT, TEXT, *ENDING)


def test_token_ids_and_limits():
    with_ids = chunk("a", tokens=["a"], token_ids=[7])
    assert_paths_agree(BODY | {"return_token_ids": True}, *[with_ids] * 4, *ENDING)
    assert_paths_agree(BODY, *[TEXT] * 9, *ENDING, limits=Limits(answer_bytes=1500))
    deep = TEXT | {"more": [[[[[[[[[[[]]]]]]]]]]]}
    assert_paths_agree(BODY, TEXT, TEXT, deep, *ENDING, limits=Limits(json_depth=10))
