"""`compare` on the logprobs of fixed probes."""

import json

import pytest
from msgspec.structs import replace

from chaos import events
from chaos.core.calibration import Calibration, RecallProbe
from chaos.scenario import ServerSection, Waiver
from tests.cli.test_commands import invoke
from tests.report.runs import MadeUpRun


def probed(shift=0.0, tokens=48, tolerance=0.25, checksum=0, **run):
    """The longer of its two probes has `tokens` logprobs shifted."""
    scores = [-2 - shift * (at < tokens) for at in range(48)]
    probes = (
        RecallProbe(0, 1, 1, checksum, 191, [], [], [-2.0] * 48, True, True),
        RecallProbe(1, 1, 1, checksum + 1, 16_384, [], [], scores, not shift, True),
    )
    made, calibration = MadeUpRun(**run), Calibration(8, 0, tolerance, 8, probes, 32_768)
    made.events = [
        replace(one, calibration=calibration) if isinstance(one, events.LoadStarted) else one
        for one in made.events
    ]
    return made


@pytest.mark.parametrize(
    ("new", "status", "said"),
    [
        (probed, 0, "agree in 2 fixed probes"),
        (lambda: probed(0.2), 0, "agree in 2"),
        (lambda: probed(9, tokens=5), 0, "agree in 2"),
        (lambda: probed(1, tolerance=1.2), 0, "off by over 1.20"),
        (lambda: probed(1, tokens=6), 1, "differ in 1 of 2 fixed probes, of 16,384 to"),
        (lambda: probed(-1, replicas=2), 1, "no longer copies the passage in 2"),
        (lambda: probed(1, waivers=[Waiver("integrity:since-old-run", "fp8")]), 0, "differ in 1"),
        (lambda: probed(1, model="other"), 0, "not comparable: the runs are of different models"),
        (lambda: probed(checksum=7), 1, "tokenized differently in 2"),
        (lambda: probed(1, server=ServerSection(random_weights=True)), 0, "not comparable: random"),
        (MadeUpRun, 0, "not comparable: the new run has no probes"),
    ],
)
def test_two_builds(tmp_path, new, status, said):
    runs = probed().load(4).save(tmp_path / "old"), new().load(4).save(tmp_path / "new")
    result = invoke("compare", *runs)
    assert result.exit_code == status, result.output
    assert said in " ".join(result.output.split())
    if status and "tokenized" not in said:
        differing = json.loads(invoke("compare", *runs, "--json").output)["logprobs"]["differing"]
        assert {(probe["tokens"], probe["difference"]) for probe in differing} == {(16_384, 1)}
