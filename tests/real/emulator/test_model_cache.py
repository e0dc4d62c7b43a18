"""When a made model is out of date. The work is done in the process that has transformers."""

from unittest.mock import patch

import pytest

from tests.real.emulator.serving import ask_reference

pytestmark = pytest.mark.vllm


def identity(name, commit=None):
    from chaos.emulator.models import cache

    on_hub = (lambda *_, **__: f"/snapshots/{commit}/config.json") if commit else None
    with patch.object(cache, "hf_hub_download", on_hub or cache.hf_hub_download):
        try:
            return cache.ModelSource(str(name)).identity()
        except cache.ModelError as error:
            raise LookupError(str(error)) from None


def test_a_new_commit_of_a_hub_model_is_another_model():
    first, same, changed = (ask_reference(identity, "org/name", commit) for commit in "aab")
    assert first == same != changed


def test_a_broken_link_in_a_model_folder_is_passed_over(tmp_path):
    before = ask_reference(identity, tmp_path)
    (tmp_path / "model.safetensors").symlink_to("gone")
    assert ask_reference(identity, tmp_path) == before


def test_a_folder_that_is_not_there_is_named(tmp_path):
    with pytest.raises(LookupError, match="absent is no folder"):
        ask_reference(identity, tmp_path / "absent")
