"""Bundles from someone else."""

import json
from contextlib import suppress

import pytest

from chaos.core.options import Options
from chaos.repro import edits
from chaos.repro.bug_report import bug_report
from chaos.repro.case import Case
from chaos.repro.entry import opened
from chaos.repro.replay import judge_absence
from chaos.repro.script import sessions_of, sign_for
from chaos.repro.suspects import circles
from chaos.repro.trials import settings_for
from chaos.repro.trust import known_fault, why_harmful
from chaos.scenario import FaultChoice, WorkloadChoice
from chaos.store.bundle import Firing, Replays
from chaos.util.errors import UsageError
from tests.repro.commands import command
from tests.repro.made_up import bundle, flight, saved
from tests.run.servers import attachable

KILL = Firing(-0.5, FaultChoice("kill-engine"), lethal=True)
HI = {"prompt": "Hi", "max_tokens": 2}
ODD_VALUES = [None, -1, 0, 1e308, 10**400, "", "nan", "\0", [], {}, {"a": 1}]


def places(value):
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    for key in list(keys):
        yield value, key
        yield from places(value[key])


def use(path):
    """All that `replay` and `shrink` do with a bundle, but for sending it."""
    made, _ = opened(path, Options(url="http://127.0.0.1:1"))
    made.faults = [one for one in made.faults if known_fault(one.choice.name)]
    for case in circles(Case(made.flights, made.faults)):
        list(edits.long_values(case.squeezed(), only_prompts=False))
    sessions_of(made)
    bug_report(made, "", bool(sign_for(made)))
    for before in (None, made.replays):
        judge_absence(path, made, before, 1, False)


def test_no_value_in_any_place_causes_a_traceback(tmp_path, monkeypatch):
    monkeypatch.setattr("chaos.repro.entry.survive_hangup", lambda: None)
    sent = flight(1, HI, headers={"a": "b"})
    made = bundle("engine_death:x", sent, faults=[KILL], replays=Replays(2, 1))
    made.workloads = [WorkloadChoice("chat")]
    use(path := saved(tmp_path, made))
    plain = json.loads(path.read_text())
    for holder, key in places(plain):
        sound = holder[key]
        for holder[key] in ODD_VALUES:
            path.write_text(json.dumps(plain))
            with suppress(UsageError):
                use(path)
        holder[key] = sound


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["replay", "shrink"])
def test_it_harms_an_attached_server_only_when_asked(tmp_path, verb):
    kills = bundle("done-marker:missing:chat", flight(1, HI), faults=[KILL])
    posts = bundle("done-marker:missing:chat", flight(1, {}, path="/sleep"))
    with attachable(tmp_path) as mock:
        for made, what in ((kills, "fires the fault kill-engine"), (posts, "posts to /sleep")):
            run = command(tmp_path, verb, saved(tmp_path, made), *mock.options("pid"))
            assert (run.status, f"The bundle {what}" in run.output) == (2, True), run.output
        assert mock.process.poll() is None
        if verb == "replay":
            words = [*mock.options("pid"), "--times", "1", "--allow-disruption"]
            command(tmp_path, verb, saved(tmp_path, kills), *words)
            assert mock.process.wait(60) is not None


def test_a_workload_with_unknown_options_is_refused():
    made = bundle("hang", workloads=[WorkloadChoice("chat", options={"colour": 1})])
    with pytest.raises(UsageError, match=r"workloads\.chat.*colour"):
        settings_for(made, Options(url="http://127.0.0.1:1"))


@pytest.mark.parametrize(
    ("path", "previous_id", "is_harmful"),
    [
        ("/v1/responses/resp_1/cancel", "resp_1", False),
        ("/v1/responses/resp_1/cancel", "", True),
        ("/v1/responses/resp_2/cancel", "resp_1", True),
        ("/sleep?/v1/responses/resp_1", "resp_1", True),
    ],
)
def test_a_bundle_may_only_cancel_a_response_of_its_own(path, previous_id, is_harmful):
    case = Case([flight(0, {}, path, previous_id=previous_id)], [])
    assert bool(why_harmful(case)) is is_harmful
