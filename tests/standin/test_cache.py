import pytest

from chaos.standin.cache import PagedCache
from chaos.standin.model import ModelAnswer
from chaos.standin.request import SamplingRequest
from tests.standin.toy import MODEL, generate

PROMPT = "Once upon a time there was a block table"
TABLE = [9, 2, 7, 4, 11, 3, 8, 1]


def decode(harm):
    cache, table = PagedCache(8), TABLE[:]
    cache.write(table, 0, PROMPT.encode())
    harm(cache, table)
    answer, output = ModelAnswer(MODEL, SamplingRequest(len(PROMPT))), []
    for length in range(len(PROMPT), len(PROMPT) + 8):
        output.append(answer.next_token(cache.read(table, length), None)[0])
        cache.write(table, length, output[-1:])
    return output


def move_a_block(cache, table):
    cache.copy(table[0], 30)
    cache.clear(table[0])
    table[0] = 30


def test_where_the_blocks_lie_does_not_matter():
    assert decode(move_a_block) == generate(PROMPT, limit=8)


@pytest.mark.parametrize(
    "harm",
    [
        pytest.param(lambda cache, table: cache.write(table, 3, [0]), id="one wrong slot"),
        pytest.param(lambda cache, table: cache.clear(table[2]), id="an evicted block"),
        pytest.param(lambda _, table: table.insert(0, table.pop(1)), id="swapped blocks"),
        pytest.param(lambda _, table: table.insert(5, table[0]), id="a block given out twice"),
    ],
)
def test_a_wrong_cache_changes_the_output(harm):
    assert decode(harm) != generate(PROMPT, limit=8)
