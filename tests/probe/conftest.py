import pytest

from tests.probe.harness import toy_server


@pytest.fixture(scope="package")
def toy():
    with toy_server() as server:
        yield server


@pytest.fixture
def anyio_backend():
    return "asyncio"
