from pathlib import Path

import pytest

from chaos.standin import releases


@pytest.mark.parametrize(
    ("version", "adapter", "is_known"),
    [
        ("0.35.0", "0.35.0", True),
        ("0.34.0+cu129", "0.34.0", True),
        ("0.33.1", "0.33.0", False),
        ("0.32.0", "0.33.0", False),
        ("0.36.0rc1.dev7+gabc", "0.35.0", False),
        ("1.0.0", "0.35.0", False),
        ("0.11.0", "0.10.2", False),
        ("0.9.1", "0.10.2", False),
        ("0.1.dev9000+gabc", "0.35.0", False),
        ("dev", "0.35.0", False),
    ],
)
def test_a_release_gets_the_nearest_adapter(version, adapter, is_known):
    assert (releases.nearest(version), releases.is_known(version)) == (adapter, is_known)
    assert releases.takes_plugins(version)


def test_every_adapter_has_its_module():
    folder = Path(releases.__file__).with_name("adapter")
    for name in releases.ADAPTERS.values():
        assert (folder / f"{name}.py").is_file()
