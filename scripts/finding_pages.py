"""Prints docs/findings.md or docs/vllm-defects.md, as the argument names it."""

import sys
from collections.abc import Iterator

from chaos.checks.base import CHECKS
from chaos.core.findings import KINDS
from chaos.core.known_defects import KnownDefect, Match, known_defects

FINDINGS = """\
<!-- Made from the code's FindingKinds by `make docs/findings.md`. -->
# Kinds of finding

A signature begins with its kind, in which `*` stands for a part that varies. Details follow after
colons, such as the root cause, the [stream check's rule](stream-checks.md) or the API.
[Verdicts](verdicts.md#findings) explains signatures, causes and waivers. The severity is the usual
one: the [gate](gate.md) or a baseline can make an error a warning.

| Kind | Severity | What happened | What it means | Next step |
|---|---|---|---|---|
"""
DEFECTS = """\
<!-- Made from chaos/core/known_defects.toml by `make docs/vllm-defects.md`. -->
# Known defects in vLLM

The tester finds these in vLLM's own code, and labels them with their id. None is claimed to be new.
A known error still fails the run until you [waive](verdicts.md#waivers) it:

```sh
vllm-chaos soak release --standin --waive 'hermes-arguments-first=We do not stream tool calls.'
```

A finding gets the label only if it has one of the defect's signatures, the server is the first
release listed or a later one, and its evidence shows the defect's trigger where a signature is not
enough. Every occurrence must show it. One that does not takes the label and its waiver away, and
comes first in the finding's evidence. So a finding with occurrences of two known defects has no
label. A finding whose evidence `--omit-prompts` removed may get no label.
Neither does one that needs an option, if the server is attached and its process is out of sight.
Waive those by signature.

A reproducer is a name in [vllm_defects.py](../examples/vllm_defects.py), which needs only Python.
For a signature that ends in `@FAULT`, run `vllm-chaos soak --standin --faults FAULT`.

```sh
vllm-chaos standin                  # with the option that the defect needs, if any
python examples/vllm_defects.py http://127.0.0.1:8000 repeated-prompt
```

[Hunting](hunt.md) says how to search for more, and [Real bugs](real-bugs.md) measures how soon
known ones are found. [Threads](threads.md) and [MCP](mcp.md) list what else those
workloads find.
"""


def findings_page() -> str:
    CHECKS.discover()
    rows = (
        f"| `{name}` | {kind.severity} | {kind.title} | {kind.meaning} | {kind.advice} |\n"
        for name, kind in sorted(KINDS.items(), key=lambda pair: ("*" in pair[0][0], pair[0]))
    )
    return FINDINGS + "".join(rows)


def defects_page() -> str:
    return DEFECTS + "".join("\n".join(section(one)) for one in known_defects().values())


def section(defect: KnownDefect) -> Iterator[str]:
    yield f"\n## {defect.id}\n\n**{defect.title}** {defect.meaning}\n\n{defect.trigger}\n"
    yield f"- Workaround: {defect.workaround}"
    yield f"- Seen in: {', '.join(defect.releases)}"
    if defect.upstream:
        yield f"- Upstream: <{defect.upstream}>"
    if defect.reproducers:
        yield f"- Reproducers: {', '.join(defect.reproducers)}"
    yield f"- Signatures: {'; '.join(map(signatures, defect.match)) or 'none of its own'}\n"


def signatures(match: Match) -> str:
    text = ", ".join(f"`{signature}`" for signature in match.signatures)
    if match.only_during:
        text += f" (during {' or '.join(match.only_during)})"
    if match.workload:
        text += f" (with the workload `{match.workload}`)"
    options = " and ".join(f"`{option}`" for option in match.options)
    return text + (f" (with {options})" if options else "")


PAGES = {"findings": findings_page, "vllm-defects": defects_page}

if __name__ == "__main__":
    print(PAGES[sys.argv[1]](), end="")
