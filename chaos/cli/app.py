"""The subcommands. Each imports what it needs only when it runs, so that all start quickly."""

from typing import Annotated

import typer

from chaos import __version__
from chaos.cli.emulator import emulator
from chaos.cli.grafana import grafana
from chaos.cli.hunt import hunt
from chaos.cli.init import init
from chaos.cli.listing import list_parts
from chaos.cli.mock import mock
from chaos.cli.probe_env import probe_env
from chaos.cli.report import compare, report
from chaos.cli.run_options import GroupedCommand, LaunchCommand
from chaos.cli.runs import replay, shrink, soak, watch
from chaos.cli.standin import standin
from chaos.cli.tool_server import tool_server
from chaos.cli.triage import triage
from chaos.cli.upgrade import upgrade
from chaos.cli.worker import worker

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command(cls=LaunchCommand)(soak)
app.command(cls=LaunchCommand, short_help="Say whether a new build is safe to release.")(upgrade)
app.command(cls=LaunchCommand, short_help="Search for new defects in vLLM, without a GPU.")(hunt)
app.command()(worker)
app.command(cls=GroupedCommand, short_help="Watch a production server, with no load.")(watch)
app.command(short_help="Name the root causes in vLLM logs.")(triage)
app.command(cls=LaunchCommand, short_help="Send a bundle again, and see if its finding is back.")(
    replay
)
app.command(cls=LaunchCommand, short_help="Reduce a bundle to a script and a bug report.")(shrink)
app.command(short_help="Rebuild a run's reports, or judge it again.")(report)
app.command(short_help="Show what changed from one run to another.")(compare)
app.command("list")(list_parts)
app.command(short_help="Write a scenario, locustfiles and deployment files.")(init)
app.command("probe-env", short_help="Print the lines that put the probe into a vLLM.")(probe_env)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(standin)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(emulator)
app.command(short_help="Serve a small imitation of vLLM, with defects to plant.")(mock)
app.command()(tool_server)
app.add_typer(grafana, name="grafana")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"vllm-chaos {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Chaos and soak testing for vLLM."""
