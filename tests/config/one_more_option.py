"""Adds one row to the option table, as an edit would, and prints where the option turns up."""

import json
from typing import Annotated

import locust.argument_parser
from typer.testing import CliRunner

from chaos.core import options


class Options(options.Options, frozen=True, kw_only=True):
    idle_timeout: Annotated[
        str | None,
        options.Option("Timeouts", "How long to rest.", "TIME", "timeouts.idle", options.SENDERS),
    ] = None


def main():
    options.Options, options.OPTIONS = Options, options.table_of(Options)
    from chaos.cli import runs
    from chaos.cli.app import app
    from chaos.config.settings import settings_from
    from chaos.load.arguments import Arguments, add_arguments
    from chaos.report.commands import soak_words
    from scripts.options_page import page

    def run(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    def stop_before_the_run(given):
        parsed.append(options.options_from(given))
        raise SystemExit

    parsed, runs.options_from = [], stop_before_the_run
    run("soak", "--url", "http://127.0.0.1:1", "--idle-timeout", "7s")
    parser = locust.argument_parser.get_parser(default_config_files=[])
    add_arguments(parser)
    parsed.append(Arguments(parser.parse_args(["--idle-timeout", "8s"])).options(None, {}))
    found = {
        "help": {name: run(name, "--help") for name in ("soak", "replay", "shrink", "watch")},
        "seconds": [settings_from(one, {}).scenario.timeouts.idle for one in parsed],
        "words": soak_words(parsed[0], []),
        "page": page(),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
