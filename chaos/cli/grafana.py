"""`vllm-chaos grafana`."""

import sys
from typing import Annotated

import typer

from chaos.cli.source_archive import project_files
from chaos.util.errors import UsageError
from chaos.util.text import printable

grafana = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Work with Grafana.")
_PATIENCE = 20.0


@grafana.command()
def push(
    url: Annotated[str, typer.Option("--url", metavar="URL", help="Grafana's address.")],
    folder: Annotated[
        str, typer.Option(metavar="TITLE", help="The folder for them, which is made if need be.")
    ] = "vllm-chaos",
    datasource: Annotated[
        str | None,
        typer.Option(metavar="UID", help="The Prometheus data source that they open with."),
    ] = None,
) -> None:
    """Upload the dashboards, replacing earlier uploads.

    The token is read from GRAFANA_TOKEN.
    Exit status: 0 uploaded, 1 Grafana failed or refused, 2 bad usage.
    """
    from chaos.report.grafana import client, push

    files = project_files("dashboards/*.json").values()
    try:
        for title, address in push.push(client.Grafana(url, _PATIENCE), files, folder, datasource):
            print(f"{title}: {address}")
    except (UsageError, client.GrafanaError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
