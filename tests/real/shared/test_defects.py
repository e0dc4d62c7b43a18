"""The reproducers that the docs point to still reproduce."""

import runpy

import pytest

from tests.harness import ROOT

pytestmark = pytest.mark.vllm
DEFECTS = runpy.run_path(str(ROOT / "examples/vllm_defects.py"))["DEFECTS"]
RACES = {"lost-prompt-logprobs"}


@pytest.mark.parametrize("name", [name for name in DEFECTS if name not in RACES])
def test_it_shows_on_the_pinned_release(vllm_url, name):
    assert DEFECTS[name](vllm_url)
