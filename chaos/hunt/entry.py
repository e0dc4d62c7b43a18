"""A hunt from its options to its exit status."""

import os
import shlex
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chaos.config.secrets import hide_keys
from chaos.config.settings import Settings, settings_from
from chaos.core.options import Options, SimulatorName, options_from
from chaos.evaluate.verdict import EXIT_STATUS
from chaos.hunt.page import page_of
from chaos.hunt.rounds import BY_A_SIGNAL, options_for
from chaos.hunt.search import HuntPlan, Search, stop_on_sigterm
from chaos.hunt.setups import setup_of
from chaos.hunt.state import STATE, HuntState, read_state
from chaos.report.answer_page import print_page, render_page
from chaos.store.folder import lock, new_folder
from chaos.util.errors import StoppedError, UsageError
from chaos.util.files import PRIVATE, write_whole
from chaos.util.terminal import hide_secrets, survive_hangup
from chaos.util.text import printable

PAGE = "hunt.md"
# Most of vLLM's deaths are in the model runner, which only the emulator runs.
_TURNS: tuple[SimulatorName, ...] = ("emulator", "emulator", "standin", "emulator")


def run_hunt(given: Mapping[str, Any], round_seconds: float, budget: float) -> int:
    survive_hangup()
    options = options_from(given)
    chosen = [name for name in _TURNS if given.get(name)] or list(_TURNS)
    simulators = [] if options.server_command else chosen
    # A mistake in the options must not pass for a set-up that vLLM refuses.
    settings = settings_from(options_for(options, setup_of(chosen[0]) if simulators else None))
    hide_secrets(settings.redactor)
    duration = settings.scenario.duration or 0
    for flag, seconds in ("--duration", duration), ("--round", round_seconds), ("--budget", budget):
        if seconds < 1:
            raise UsageError(f"{flag} must be at least 1s.")
    plan = HuntPlan(options, settings, simulators, duration, round_seconds, budget)
    with _own_folder(options) as folder:
        state = _state_in(folder, settings, _subject_of(settings, options))
        search = Search(plan, state, folder)
        # Nobody must take that of a stopped hunt for the final one.
        (folder / PAGE).unlink(missing_ok=True)
        why_stopped = _run(search)
        page = page_of(state, search.coverage, folder, why_stopped)
        print_page(page)
        try:
            write_whole(folder / PAGE, settings.redactor.text(render_page(page)), PRIVATE)
            print(printable(f"  Wrote {folder / PAGE}"))
        except OSError as error:
            print(printable(f"  Could not write {folder / PAGE}: {error.strerror}."))
    return EXIT_STATUS[page.result]


def _run(search: Search) -> str | None:
    """Why it was stopped, if it was. What it found until then still gets its page."""
    try:
        stop_on_sigterm()
        search.run()
    except UsageError:
        raise
    except StoppedError as error:
        return str(error)
    except KeyboardInterrupt:
        return BY_A_SIGNAL
    except OSError as error:
        return f"It could not go on: {error}."
    except Exception:
        # Python would exit with 1, which means FOUND.
        traceback.print_exc()
        return "The tester failed."
    return None


@contextmanager
def _own_folder(options: Options) -> Iterator[Path]:
    if options.resume and not options.out:
        raise UsageError("--resume needs the hunt's folder: --out DIR.")
    try:
        folder = Path(options.out) if options.out else new_folder("hunt-")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            if not lock(descriptor):
                raise UsageError(f"A hunt is running in {folder}. Choose another --out.")
            if not (folder / STATE).exists() and any(folder.iterdir()):
                raise UsageError(f"{folder} is not empty. Choose another --out.")
            if (folder / STATE).exists() and not options.resume:
                raise UsageError(
                    f"{folder} already holds a hunt. Choose another --out, or pass --resume."
                )
            yield folder
        finally:
            os.close(descriptor)
    except OSError as error:
        raise UsageError(f"Can't use {error.filename or options.out}: {error.strerror}.") from None


def _subject_of(settings: Settings, options: Options) -> str:
    command, simulator = shlex.join(hide_keys(options.server_command)), settings.simulator
    if simulator is None:
        return command
    release = f"vLLM {simulator.vllm_version}"
    return f"{release} on the {simulator.name}, as {command}" if command else release


def _state_in(folder: Path, settings: Settings, subject: str) -> HuntState:
    if not (folder / STATE).exists():
        return HuntState(seed=settings.scenario.seed or 0, subject=subject)
    state = read_state(folder / STATE)
    if state.subject != settings.redactor.values(subject):
        raise UsageError(
            f"The hunt in {folder} is of {state.subject}, and this is {subject}. "
            "Choose another --out."
        )
    if settings.options.seed not in (None, state.seed):
        raise UsageError(f"The hunt in {folder} has the seed {state.seed}. Leave out --seed.")
    state.waive(settings.scenario.waivers)
    return state
