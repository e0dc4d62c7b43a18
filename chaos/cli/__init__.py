"""The `vllm-chaos` command."""

import sys

from chaos.util.errors import UsageError
from chaos.util.text import printable


def main() -> None:
    from chaos.cli.app import app

    try:
        app(prog_name="vllm-chaos")
    except UsageError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
