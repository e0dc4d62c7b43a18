"""An input that kills the server is found and set aside, and nothing else is."""

import pytest

from tests.harness import mock_command, soaking, wait_until
from tests.run.servers import deaths

pytestmark = pytest.mark.slow
BOUNDARY = ("--workloads", "boundary", "--users", "8", "--seed", "1", "--duration", "1h")


def until_said(tmp_path, texts, *args, defects=()):
    planted = [word for defect in defects for word in ("--defect", defect)]
    with soaking(tmp_path, *BOUNDARY, *args, "--", *mock_command(*planted)) as run:
        for text in texts:
            run.wait_for(text, timeout=240)
        run.process.terminate()
        return run.finish()


def fatal_edges(run):
    findings = (f for f in run.verdict["findings"] if f["check"] == "fatal-input")
    return [line.split(" with ")[1].split(",")[0] for f in findings for line in f["evidence"]]


@pytest.mark.parametrize("workers", [(), ("--workers", "2")], ids=["local", "workers"])
def test_the_run_goes_on_from_one_fatal_input_to_the_next(tmp_path, workers):
    texts = ["fatal-input:stop_token_ids", "fatal-input:prompt-length"]
    defects = ["die-on-long-list", "die-on-prompt-length"]
    run = until_said(tmp_path, texts, "--faults", "none", *workers, defects=defects)
    found = fatal_edges(run)
    assert "prompt-length=129 tokens" in found, run.output
    lists = [edge for edge in found if edge != "prompt-length=129 tokens"]
    assert all(int(edge.removeprefix("stop_token_ids=").split()[0]) > 64 for edge in lists)
    assert len(lists) <= 2


@pytest.mark.parametrize(
    ("fault", "defect"), [("kill-engine", None), ("drop-all", "die-on-disconnect")]
)
def test_no_input_is_blamed_for_another_death(tmp_path, fault, defect):
    (tmp_path / "s.toml").write_text(f'[[faults]]\nname = "{fault}"\nat = "2s"\n')
    planted = ["--defect", defect] if defect else []
    options = [*BOUNDARY[:-1], "20s" if defect else "5s", "--", *mock_command(*planted)]
    with soaking(tmp_path, "s.toml", *options) as run:
        run.finish(240)
    assert (deaths(run)[0], fatal_edges(run)) == (0 if defect else 1, []), run.output
    assert bool(deaths(run)[1]) == bool(defect)


def test_no_input_is_blamed_when_the_server_dies_after_so_many_requests(tmp_path):
    options = [*BOUNDARY, "--faults", "none", "--", *mock_command("--defect", "engine-death:25")]
    with soaking(tmp_path, *options) as run:
        wait_until(lambda: run.output.count("The server is back") >= 4, timeout=240)
        run.process.terminate()
        run.finish()
    assert fatal_edges(run) == [], run.output
