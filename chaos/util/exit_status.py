"""The exit status of a command that ends in an exception."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from chaos.util.errors import UsageError
from chaos.util.text import printable


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        # Python would exit with 1, which blames the server.
        traceback.print_exc()
        print("The tester failed, so this says nothing about the server.", file=sys.stderr)
        sys.exit(3)
