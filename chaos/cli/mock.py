"""`vllm-chaos mock`."""

from typing import Annotated

import typer

from chaos.mock.options import HELP, Options


def mock(
    port: Annotated[int, typer.Option(help=HELP["port"])] = Options.port,
    host: Annotated[str, typer.Option(help=HELP["host"])] = Options.host,
    model: Annotated[str, typer.Option(help=HELP["model"])] = Options.model,
    defect: Annotated[list[str] | None, typer.Option(metavar="NAME", help=HELP["defect"])] = None,
    quirk: Annotated[list[str] | None, typer.Option(metavar="NAME", help=HELP["quirk"])] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="NAME", help=HELP["without"])] = None,
    token_interval: Annotated[
        str, typer.Option(help=HELP["token_interval"])
    ] = Options.token_interval,
    startup_delay: Annotated[str, typer.Option(help=HELP["startup_delay"])] = Options.startup_delay,
    api_key: Annotated[
        str | None, typer.Option(envvar="VLLM_API_KEY", show_envvar=False, help=HELP["api_key"])
    ] = None,
    ssl_certfile: Annotated[
        str | None, typer.Option(help=HELP["ssl_certfile"])
    ] = Options.ssl_certfile,
    ssl_keyfile: Annotated[
        str | None, typer.Option(help=HELP["ssl_keyfile"])
    ] = Options.ssl_keyfile,
    root_path: Annotated[str, typer.Option(help=HELP["root_path"])] = Options.root_path,
    max_num_seqs: Annotated[int, typer.Option(help=HELP["max_num_seqs"])] = Options.max_num_seqs,
    max_queue: Annotated[int | None, typer.Option(help=HELP["max_queue"])] = Options.max_queue,
    max_model_len: Annotated[int, typer.Option(help=HELP["max_model_len"])] = Options.max_model_len,
    max_logprobs: Annotated[int, typer.Option(help=HELP["max_logprobs"])] = Options.max_logprobs,
    access_log: Annotated[bool, typer.Option("--access-log", help=HELP["access_log"])] = False,
    list_defects: Annotated[
        bool, typer.Option("--list-defects", help=HELP["list_defects"])
    ] = False,
) -> None:
    """Serve a small imitation of vLLM, correct unless you plant a defect."""
    # Imported here so that other commands do not pay for the server.
    from chaos.mock.defects import catalogue
    from chaos.mock.server import serve

    if list_defects:
        typer.echo(catalogue())
        return
    options = Options(
        port=port,
        host=host,
        model=model,
        defect=defect or (),
        quirk=quirk or (),
        without=without or (),
        token_interval=token_interval,
        startup_delay=startup_delay,
        api_key=api_key,
        ssl_certfile=ssl_certfile,
        ssl_keyfile=ssl_keyfile,
        root_path=root_path,
        max_num_seqs=max_num_seqs,
        max_queue=max_queue,
        max_model_len=max_model_len,
        max_logprobs=max_logprobs,
        access_log=access_log,
    )
    raise typer.Exit(serve(options))
