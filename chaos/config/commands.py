"""Commands that the user gives us to run."""

import shlex
from collections.abc import Sequence

from chaos.target.child import can_run
from chaos.util.errors import UsageError


def split_command(text: str | None, option: str) -> list[str]:
    """Split as a shell would, though no shell runs it. Empty for None."""
    if text is None:
        return []
    try:
        argv = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}.") from None
    if {"|", "&&", "||", ";", ">", ">>", "2>&1"} & set(argv):
        raise UsageError(f"{option}: no shell reads it. For pipes and the like, use sh -c '...'.")
    require_program(argv, option)
    return argv


def require_program(argv: Sequence[str], where: str) -> None:
    if not can_run(argv):
        raise UsageError(f"{where}: there is no program {argv[0] if argv else ''!r}.")
