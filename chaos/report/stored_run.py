"""Opens a run folder for `report` and `compare`."""

from pathlib import Path

from chaos.evaluate.reevaluate import StoredRun
from chaos.report.compare.side import Side, read_side
from chaos.store.folder import JOURNAL, VERDICT, is_running, read_verdict
from chaos.store.journal import read_journal
from chaos.store.read_only import has_events
from chaos.util.errors import UsageError
from chaos.util.text import printable


def folder_of(run: str) -> Path:
    """`run` is a run folder, or a file in one."""
    path = Path(run)
    try:
        folder = path.parent if path.is_file() else path
        if (folder / JOURNAL).is_file():
            return folder
        if not path.exists():
            raise UsageError(f"There is no run folder {run}.")
        inside = sorted(folder.glob(f"*/{JOURNAL}"))
    except OSError as error:
        raise UsageError(f"Can't read {run}: {error.strerror}.") from None
    hint = f" Did you mean {inside[-1].parent}?" if inside else _log_hint(folder)
    raise UsageError(f"{run} is not a run folder: it has no {JOURNAL}.{hint}")


def _log_hint(folder: Path) -> str:
    log = folder / "server.log"
    return f" Its server may never have come up: see {log}." if log.is_file() else ""


def open_run(folder: Path) -> StoredRun:
    # In this order: a run that ends meanwhile is then taken for live, and never for killed.
    running = is_running(folder)
    if not (folder / JOURNAL).exists():
        hint = _log_hint(folder) or " The soak's output says why."
        raise UsageError(f"The run in {folder} ended before its load began.{hint}")
    if not has_events(folder / JOURNAL):
        cause = f"Either its run has yet to begin, or a copy left out {JOURNAL}-wal."
        raise UsageError(f"{folder / JOURNAL} is empty. {cause}")
    return StoredRun(read_journal(folder / JOURNAL), running, read_verdict(folder / VERDICT))


def read_for_comparison(run: str, plugins: list[str]) -> Side:
    side = read_side(printable(run), open_run(folder_of(run)), plugins)
    if side.verdict.preflight:
        raise UsageError(f"{run} is a preflight, which is too short to compare.")
    return side
