"""`vllm-chaos mock`."""

from dataclasses import fields
from inspect import Parameter
from typing import Annotated, Any

import typer

from chaos.cli.run_options import keyword, with_parameters
from chaos.mock.options import HELP, MockOptions, flag


def _option(name: str, kind: Any, default: object) -> Parameter:
    is_list, variable = default == (), "VLLM_API_KEY" if name == "api_key" else None
    option = typer.Option(
        flag(name),
        metavar="NAME" if is_list else None,
        help=HELP[name],
        envvar=variable,
        show_envvar=False,
    )
    return keyword(name, list[str] if is_list else kind, option, default)


@with_parameters([_option(field.name, field.type, field.default) for field in fields(MockOptions)])
def mock(
    list_defects: Annotated[
        bool, typer.Option("--list-defects", help=HELP["list_defects"])
    ] = False,
    **given: Any,
) -> None:
    """Serve a small imitation of vLLM, correct unless you plant a defect."""
    from chaos.mock.defects import catalogue
    from chaos.mock.server import serve

    if list_defects:
        typer.echo(catalogue())
    else:
        raise typer.Exit(serve(MockOptions(**given)))
