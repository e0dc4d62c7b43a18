"""`vllm-chaos soak`."""

from typing import Annotated, Any

import typer

from chaos.cli.run_options import with_options
from chaos.core.options import OPTIONS, options_from


@with_options("soak")
def soak(
    ctx: typer.Context,
    scenario: Annotated[str | None, typer.Argument(help=OPTIONS["scenario"].help)] = None,
    **given: Any,
) -> None:
    """Soak a server and give a verdict.

    Attach with --url, or launch the command after `--`. Options override the scenario.
    Exit status: 0 pass, 1 fail, 2 bad usage or a server that never came up, 3 inconclusive.
    """
    # Imported late, so that the other commands start quickly.
    from chaos.run.entry import run_soak

    given |= {"scenario": scenario, "server_command": ctx.meta["server_command"]}
    raise typer.Exit(run_soak(options_from(given)))
