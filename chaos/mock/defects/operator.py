"""Defects of the routes for operators, and of one engine among several."""

from functools import partial

from chaos.mock.defects.registry import Trigger, defect
from chaos.mock.engine import Engine
from chaos.mock.job import Job


def _set(name: str, value: object, engine: Engine) -> None:
    setattr(engine.conduct, name, value)


for _name, _field, _value, _description in (
    ("pause-fails", "fails_to_pause", True, "/pause and /sleep get 500."),
    ("pause-unreported", "reports_pause", False, "/is_paused says false during a pause."),
    ("pause-ignored", "runs_while_paused", True, "Generation goes on during a pause."),
    ("pause-aborts", "pause_always_aborts", True, "A pause aborts requests in every mode."),
    ("pause-refuses", "pause_always_refuses", True, "A pause refuses requests in every mode."),
    ("resume-ignored", "ignores_resume", True, "/resume answers 200 and does nothing."),
    ("runs-asleep", "runs_asleep", True, "After /sleep and /resume, it generates while asleep."),
    ("abort-half", "aborts_one_in", 2, "/abort_requests aborts every second request."),
    ("stale-prefix-cache", "keeps_prefix_cache", True, "A reset of the prefix cache does nothing."),
    ("adapter-not-loaded", "loads_adapters", False, "Loading an adapter does nothing."),
    ("adapter-not-unloaded", "unloads_adapters", False, "Unloading an adapter does nothing."),
):
    defect(_name, _description, Trigger.SETUP)(partial(_set, _field, _value))


@defect("unasked-abort", "A request ends with the finish reason `abort`.")
def unasked_abort(job: Job) -> None:
    for choice in job.generation.choices:
        choice.is_aborted = True


@defect("hang-one-engine", "The last engine of --data-parallel-size hangs.", lethal=True)
def hang_one_engine(job: Job) -> None:
    job.engine.ranks[-1].is_hung = True
