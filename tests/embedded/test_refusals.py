from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import Mock

import pytest

from chaos.config.settings import settings_from
from chaos.core.options import Options
from chaos.monitors.recorder import Recorder
from chaos.run.companions import Companions
from chaos.util.errors import UsageError

SERVE = ["python", "-m", "vllm.entrypoints.cli.main", "serve", "model", "-tp", "2"]


def adapted(settings):
    with ExitStack() as parts:
        return Companions(settings, Recorder(), Mock(), parts).settings


def settings(**given):
    return settings_from(Options(**{"workloads": "threads", "server_command": SERVE} | given), {})


def test_the_driver_gets_the_python_and_the_options_of_the_command():
    python, driver, _, *rest = adapted(settings()).command

    assert (python, rest) == ("python", ["per-thread", "model", "-tp", "2"])
    assert driver.endswith("engine_host.py")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"server_command": [], "url": "http://127.0.0.1:8000"}, "In place of --url"),
        ({"workloads": "chat,threads"}, "--workloads threads, and --workloads chat"),
        ({"rate": 5}, "takes --users and no rate"),
        ({"faults": "kill-engine,disconnect-rst"}, "Leave out disconnect-rst"),
        ({"server_command": ["docker", "run", "image", "vllm", "serve"]}, "vLLM's Python"),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_way_out(given, said):
    with pytest.raises(UsageError, match=said):
        adapted(settings(**given))


def test_a_built_in_mix_goes_on_without_it():
    mixed = adapted(replace(settings(workloads="chat,threads"), names_workloads=False))

    assert [choice.name for choice in mixed.scenario.workloads] == ["chat"]
    assert mixed.command == SERVE
