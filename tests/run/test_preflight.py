import pytest

from tests.run.servers import launch

SCENARIO = """
duration = "72h"
[workloads]
chat = 1000
completions = 0.001
[[faults]]
name = "kill-engine"
every = "24h"
[[faults]]
name = "disconnect-rst"
share = 0.9
"""


def preflight(folder, **server):
    (folder / "long.toml").write_text(SCENARIO)
    return launch(folder, "long.toml", "--preflight", "--duration", "72h", **server)


def test_preflight_tries_every_workload_and_fires_nothing(tmp_path):
    run = preflight(tmp_path)

    assert run.status == 0, run.output
    assert run.verdict["preflight"]
    assert all(run.verdict["workloads"].values())
    assert run.verdict["faults"] == {"disconnect-rst": 0, "kill-engine": 0}
    words = " ".join(run.output.split())
    assert "completions works" in words
    assert "1d kill-engine (restart) 2d kill-engine (restart) Downtime to expect: about" in words


@pytest.mark.slow
def test_preflight_names_the_flag_for_a_workload_that_cannot_run(tmp_path):
    run = preflight(tmp_path, options=["--without", "chat-template"])

    assert run.status == 3, run.output
    assert "--chat-template" in run.output
