import pytest

from chaos.target.serve_command import python_of, split_serve


@pytest.mark.parametrize(
    ("starter", "python"),
    [
        ("python3 -u -m vllm.entrypoints.cli.main serve", ["python3", "-u"]),
        ("/env/bin/python -m vllm.entrypoints.openai.api_server", ["/env/bin/python"]),
        ("uv run vllm serve", None),
        ("/nowhere/vllm serve", None),
    ],
)
def test_a_command_is_split_after_what_starts_vllm(starter, python):
    assert split_serve([*starter.split(), "m", "-q", "x"]) == (starter.split(), ["m", "-q", "x"])
    assert python_of(starter.split(), "") == python


def test_other_commands_are_not_split():
    assert split_serve(["./start.sh", "serve"]) is None


def test_the_python_of_a_script_is_in_its_first_line_or_beside_it(tmp_path):
    script = tmp_path / "vllm"
    script.touch(0o755)
    script.write_text("#!/usr/bin/env python3\n")
    assert python_of(["vllm", "serve"], str(tmp_path)) == ["/usr/bin/env", "python3"]

    script.write_text("#!/bin/sh\n")
    assert python_of(["vllm", "serve"], str(tmp_path)) is None
    (tmp_path / "python").touch()
    assert python_of(["vllm", "serve"], str(tmp_path)) == [str(tmp_path / "python")]
