import pytest

from chaos.standin.pacing import Pacing


def test_steps_queue_behind_each_other_and_cost_more_with_more_tokens():
    pacing = Pacing.from_env({"CHAOS_STANDIN_STEP_MS": "1000", "CHAOS_STANDIN_TOKEN_MS": "500"})
    assert pacing.enqueue(2, now=10) == 12
    assert pacing.enqueue(4, now=11) == 15
    assert pacing.enqueue(2, now=99) == 101


@pytest.mark.parametrize("value", ["fast", "-1", "nan", "inf", "60001"])
def test_a_bad_value_names_its_variable(value):
    with pytest.raises(ValueError, match=f"CHAOS_STANDIN_STEP_MS .* not '{value}'"):
        Pacing.from_env({"CHAOS_STANDIN_STEP_MS": value})
