import pytest

from tests.mock.harness import in_thread


@pytest.fixture(scope="module")
def mock():
    with in_thread() as client:
        yield client
