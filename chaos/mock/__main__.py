"""`python -m chaos.mock`: the same options as `vllm-chaos mock`, with a quicker start."""

import argparse
import dataclasses
import os
import sys

from chaos.mock.defects import catalogue
from chaos.mock.options import HELP, MockOptions, flag
from chaos.mock.server import serve
from chaos.util.errors import UsageError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m chaos.mock", description="Imitate vLLM.")
    for field in dataclasses.fields(MockOptions):
        name, default, text = flag(field.name), field.default, HELP[field.name]
        if default == ():
            parser.add_argument(name, action="append", default=[], metavar="NAME", help=text)
        elif field.type is bool:
            parser.add_argument(name, action="store_true", help=text)
        else:
            kind = int if field.type in (int, int | None) else str
            parser.add_argument(name, type=kind, default=default, help=text)
    parser.add_argument("--list-defects", action="store_true", help=HELP["list_defects"])
    parser.set_defaults(api_key=os.environ.get("VLLM_API_KEY"))
    return parser


def main() -> int:
    arguments = vars(_parser().parse_args())
    if arguments.pop("list_defects"):
        print(catalogue())
        return 0
    try:
        return serve(MockOptions(**arguments))
    except UsageError as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
