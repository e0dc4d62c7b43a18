import math

import pytest

from chaos.standin.distribution import Distribution


@pytest.mark.parametrize("favourites", [[], [40], [3, 49, 3, 47, 0]])
def test_ranks_and_logprobs_agree_and_add_up_to_one(favourites):
    odds = Distribution(50, favourites, start=147, steepness=1.5)
    tokens, logprobs = odds.top(50)
    assert [odds.rank(token) for token in tokens] == list(range(1, 51))
    assert [odds.logprob(token) for token in tokens] == sorted(logprobs, reverse=True)
    assert sum(map(math.exp, logprobs)) == pytest.approx(1)
    assert all(odds.top(count)[0] == tokens[:count] for count in (0, 1, 7, 99))
