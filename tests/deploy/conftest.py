import pytest

from chaos.cli.init import init


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A user's folder, away from the checkout."""
    folder = tmp_path_factory.mktemp("project")
    init(folder)
    return folder
