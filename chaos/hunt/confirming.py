"""Shrinks a round's bundle on a fresh server, whose code is not instrumented."""

import shlex
from pathlib import Path

from chaos.core.options import Options
from chaos.hunt.rounds import with_operator_routes
from chaos.hunt.setups import DIMENSIONS, SetUp, setup_of
from chaos.repro.shrink import Shrunk, shrink
from chaos.repro.trials import settings_after_soak
from chaos.repro.trust import require_sound
from chaos.scenario import Scenario
from chaos.store.bundle import read_bundle
from chaos.util.errors import UsageError

_TRIES = 3


def confirm(path: Path, options: Options, hunts: Scenario, out: Path, budget: float) -> Shrunk:
    """`hunts` is the scenario of the rounds. Raises UsageError if it can't be tried."""
    bundle = read_bundle(path)
    if not (bundle.flights or bundle.faults):
        raise UsageError(f"{path} holds no request.")
    require_sound(bundle, str(path))
    settings = with_operator_routes(settings_after_soak(bundle, options, hunts))
    return shrink(bundle, settings, out, budget, _TRIES)


def is_from_the_table(setup: SetUp) -> bool:
    """A stored set-up becomes a command, and vLLM has options that open files and import code."""
    options = (one for own in DIMENSIONS[setup.simulator].values() for one in own.values())
    known = {*setup_of(setup.simulator).arguments, *shlex.split(" ".join(options))}
    return known.issuperset(setup.arguments)
