"""Short commands, run as a user runs them."""

import re
import subprocess
import sys
from functools import cache

from typer.testing import CliRunner

from chaos.cli.app import app
from tests.harness import CLI, clean_env


def call(*argv, cwd=None, stdin="", **env):
    done = subprocess.run(
        [str(word) for word in argv],
        cwd=cwd,
        env=clean_env(**env),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def cli(*words, **how):
    return call(*CLI, *words, **how)


@cache
def help_of(command):
    """`locust` gives only the options that a locustfile of ours adds."""
    if command == "locust":
        # Locust prints its help before it reads a locustfile.
        program = "import chaos.load.user, locust.main; locust.main.main()"
        text = call(sys.executable, "-c", program, "--help").stdout
        return text.partition("vllm-chaos options:")[2]
    done = CliRunner().invoke(app, [*command.split(), "--help"], prog_name="vllm-chaos")
    assert done.exit_code == 0, done.output
    return done.stdout


def options_of(command):
    listing = help_of(command).rpartition("\nOptions:\n")[2]
    rows = re.findall(r"^  (-\S.*?)(?:  |$)", listing, re.MULTILINE)
    return set(re.findall(r"--[a-z][\w-]*", " ".join(rows))) - {"--help"}
