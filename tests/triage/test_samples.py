"""Real logs, where a folder of them lies beside the repository."""

import csv
from pathlib import Path

import pytest

from tests.triage.logs import read
from tests.triage.wrappings import gist, wrap

FOLDER = Path(__file__).parents[3] / "shared/samples/logs"
TABLE = FOLDER / "expected.tsv"
ROWS = (
    list(csv.DictReader(TABLE.read_text().splitlines(), delimiter="\t")) if TABLE.exists() else []
)
KINDS = {
    "reported-mcp-cancel-scope.log": ["cancel_scope"],
    "reported-cancelled-after-days.log": ["cancelled_error"],
    "0.5.4-stream-echo-logprobs.log": ["cancelled_error"],
    "0.32.0-rejected-request-then-sigterm.log": ["exception", "orderly_stop"],
    "0.35.0-task-cancel.log": ["cancelled_error", "cancelled_error", "orderly_stop"],
}


@pytest.mark.parametrize("row", ROWS, ids=[row["file"] for row in ROWS])
def test_real_logs(row):
    log = (FOLDER / row["file"]).read_text(encoding="utf-8")
    incidents = read(log)
    causes = [one.root_cause for one in incidents if one.kind == "engine_death"]
    expected = [row["root_cause"]] * int(row["engine_deaths"])
    assert [cause.type if cause else "" for cause in causes] == expected
    if row["file"] in KINDS:
        assert [incident.kind for incident in incidents] == KINDS[row["file"]]
    assert gist(read(wrap(log, "tag-with-time", "docker-json"))) == gist(incidents)
