"""`vllm-chaos upgrade`."""

from typing import Annotated, Any

import typer

from chaos.cli.report import Tolerance, share_of
from chaos.cli.run_options import with_options
from chaos.core.options import OPTIONS

_BUILD = "The {} build: its virtual environment, its Python, or the URL of its server."
_TWICE = "With URLs: {} Give it twice, the old build's first."
_PER_SERVER = {
    "direct_url": "vLLM's own URL, behind a gateway.",
    "server_log": "the server's log file.",
    "server_log_command": "a command that prints the server's log.",
    "pid": "the server's process id.",
    "probe_dir": "the directory of the server's probe.",
}


def _build(name: str) -> Any:
    return typer.Option(metavar="ENV|URL", help=_BUILD.format(name), show_default=False)


@with_options(
    "upgrade",
    out="The folder for both runs and the answer. Default: a new one under runs/.",
    resume="Carry on the upgrade in --out. A soak that was completed is not run again.",
    **{name: _TWICE.format(text) for name, text in _PER_SERVER.items()},
)
def upgrade(
    ctx: typer.Context,
    old: Annotated[str, _build("old")],
    new: Annotated[str, _build("new")],
    scenario: Annotated[str, typer.Argument(help=OPTIONS["scenario"].help)] = "release",
    tolerance: Tolerance = 10,
    **given: Any,
) -> None:
    """Soak two builds with one seed, and say whether the new one is safe to release.

    A finding of only one build is replayed against both before it counts as new or fixed.
    Exit status: 0 safe, 1 a regression, 2 bad usage or a server that never came up, 3 undecided.
    """
    from chaos.upgrade.entry import run_upgrade

    given |= {"scenario": scenario, "server_command": ctx.meta["server_command"]}
    raise typer.Exit(run_upgrade(old, new, share_of(tolerance), given))
