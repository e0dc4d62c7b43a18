import pytest

from tests.protocol.build import found, read
from tests.protocol.recorded import RECORDED

DEFECTIVE = "prompt-repeated"


@pytest.mark.parametrize("name", sorted(RECORDED.keys() - {DEFECTIVE}))
def test_correct_response_passes(name):
    reader = read(*RECORDED[name], well_formed_tool_calls=True)
    assert (found(reader), reader.error, reader.done) == ([], None, True)
    choice = reader.answer().choices[0]
    assert choice.finish_reason
    assert choice.tool_calls if "tool" in name else choice.text or choice.reasoning


def test_prompt_that_ends_inside_a_character_leaks():
    assert found(read(*RECORDED[DEFECTIVE])) == ["text-leak/text-without-tokens-after-token-ids"]
