import re
import tomllib

import pytest

from chaos.standin import releases
from tests.harness import ROOT


@pytest.mark.parametrize(
    ("version", "is_known", "fits_the_cache"),
    [
        ("0.36.0", True, True),
        ("0.34.0+cu129", True, True),
        ("0.19.1", True, True),
        ("0.10.2", True, False),
        ("0.33.1", False, True),
        ("0.37.0rc1.dev7+gabc", False, True),
        ("1.0.0", False, True),
        ("0.9.1", False, False),
        ("0.1.dev9000+gabc", False, True),
        ("dev", False, True),
    ],
)
def test_what_a_version_tells(version, is_known, fits_the_cache):
    assert releases.is_known(version) == is_known
    assert releases.fits_context_to_cache(version) == fits_the_cache
    assert releases.takes_plugins(version)


def test_the_extra_and_the_deploy_files_pin_the_newest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["vllm"] == [f"vllm=={releases.NEWEST}"]
    files = (ROOT / "deploy").rglob("*.y*ml")
    pins = {
        pin
        for f in files
        for pin in re.findall(r"vllm-openai(?::|, newTag: )v([0-9.]+)", f.read_text())
    }
    assert pins == {releases.NEWEST}
