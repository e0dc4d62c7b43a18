"""Prints docs/options.md, from the option table."""

from itertools import groupby

from chaos.core.options import OPTIONS, Option

INTRODUCTION = """\
<!-- Made from chaos/core/options.py by `make docs/options.md`. -->
# Options

These are the options of `soak`, `replay` and `watch`, and of `locust` with one of our locustfiles.
`shrink` takes those of `replay`. [`upgrade`](upgrade.md) takes those of `soak`, except for `--url`,
`--vllm-python`, `--baseline`, `--preflight`, `--fail-fast`, `--until` and the two for remote
workers. [`hunt`](hunt.md) takes only a few. Each command's `--help` lists all that it takes,
including those that are not on this page.

An option overrides the [scenario](scenarios.md) key beside it. Headers, extra body fields and
plugins are added to the scenario's. Under Locust, its own `-H`, `-u` and `-t` stand for `--url`,
`--users` and `--duration`.
"""
HEAD = "| Option | Meaning | Scenario key | Commands |\n|---|---|---|---|"


def line(row: Option) -> str:
    usage = f"{row.flag} {row.metavar}" if row.metavar else row.flag
    meaning = row.help.replace("*", r"\*")
    if row.redact:
        meaning += " Its [secrets](secrets.md) are not stored."
    commands = ", ".join([*row.commands, *["Locust's web form"] * row.in_web_ui])
    return f"| `{usage}` | {meaning} | {row.key and f'`{row.key}`'} | {commands} |"


def page() -> str:
    sections = [
        "\n".join([f"## {group}\n", HEAD, *map(line, rows), ""])
        for group, rows in groupby(OPTIONS.values(), lambda row: row.group)
    ]
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    print(page(), end="")
