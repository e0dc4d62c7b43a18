"""Recognises the defects of vLLM that known_defects.toml describes."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from itertools import pairwise

import msgspec

from chaos.checks.base import Finding
from chaos.scenario import Section
from chaos.state.history import History


class Match(Section, frozen=True):
    signatures: list[str]
    shows: list[str] = []
    only_during: list[str] = []
    option: str | None = None
    workload: str | None = None

    def fits(self, finding: Finding, command: Sequence[str], workloads: Sequence[str]) -> bool:
        return (
            any(fnmatchcase(finding.signature, pattern) for pattern in self.signatures)
            and (not self.only_during or finding.occurrences.keys() <= set(self.only_during))
            and self.option in (None, *_options_in(command))
            and self.workload in (None, *workloads)
            and all(
                re.search(pattern, text)
                for pattern in self.shows
                for text in finding.evidence or [finding.summary]
            )
        )


def _options_in(command: Sequence[str]) -> list[str]:
    """Each word, and each option with its value, as in `--name value`."""
    words = [part for word in command for part in word.split("=", 1)]
    return words + [f"{name.replace('_', '-')} {value}" for name, value in pairwise(words)]


class KnownDefect(Section, frozen=True):
    id: str
    title: str
    meaning: str
    workaround: str
    # Those in which it was seen, the oldest first.
    releases: list[str]
    # In Markdown.
    trigger: str
    match: list[Match]
    # Names in examples/vllm_defects.py.
    reproducers: list[str] = []
    upstream: str | None = None


@cache
def known_defects() -> dict[str, KnownDefect]:
    data = files(__package__).joinpath("known_defects.toml").read_bytes()
    defects = msgspec.toml.decode(data, type=dict[str, list[KnownDefect]])["defect"]
    return {defect.id: defect for defect in defects}


def known_id(finding: Finding, history: History) -> str | None:
    """An older release has other defects with the same signatures, and so has another server."""
    if (load := history.load) is None:
        return None
    release, command = _numbers(load.server_version or ""), history.started.server_command
    for defect in known_defects().values():
        fits = any(match.fits(finding, command, load.workloads) for match in defect.match)
        if fits and release >= _numbers(defect.releases[0]):
            return defect.id
    return None


def _numbers(version: str) -> list[int]:
    found = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", version)
    return list(map(int, found.groups())) if found else []
