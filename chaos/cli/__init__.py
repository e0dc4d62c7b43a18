"""The `vllm-chaos` command."""

from chaos.util.exit_status import exit_on_error


def main() -> None:
    with exit_on_error():
        from chaos.cli.app import app

        app(prog_name="vllm-chaos")
