"""Workloads, faults and checks register themselves, so adding one edits no other file."""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

from chaos.util.errors import UsageError, did_you_mean


class Named(Protocol):
    name: str
    summary: str


Entry = TypeVar("Entry", bound=Named)
# Checks and endpoints with no name of their own. Nothing selects them, so none would be missed.
UNNAMED: list[type] = []


class Registry(Generic[Entry]):
    def __init__(self, kind: str, package: str, is_replaceable: bool = False) -> None:
        """With `is_replaceable`, a plugin keeps its name when a later release adds one like it."""
        self.kind = kind
        self._is_replaceable = is_replaceable
        self._package = package
        self._entries: dict[str, type[Entry]] = {}
        self._discovered = False

    def add(self, entry: type[Entry]) -> None:
        if not self._is_built_in(entry):
            # The built-in ones first, so that a clash is blamed on the newcomer.
            self.discover()
        if (taken := self._entries.get(entry.name)) and not (
            self._is_replaceable and self._is_built_in(taken) and not self._is_built_in(entry)
        ):
            raise UsageError(f"There is already a {self.kind} named {entry.name!r}.")
        if not getattr(entry, "summary", ""):
            raise UsageError(f"The {self.kind} {entry.name!r} needs a one-line `summary`.")
        self._entries[entry.name] = entry

    def _is_built_in(self, entry: type[Entry]) -> bool:
        return entry.__module__.startswith(f"{self._package}.")

    def __getitem__(self, name: str) -> type[Entry]:
        self.discover()
        if name not in self._entries:
            hint = did_you_mean(name, self._entries)
            raise UsageError(f"There is no {self.kind} named {name!r}. {hint}")
        return self._entries[name]

    def __iter__(self) -> Iterator[type[Entry]]:
        self.discover()
        return (self._entries[name] for name in sorted(self._entries))

    def discover(self) -> None:
        if not self._discovered:
            self._discovered = True
            import_every_module(self._package)


def import_every_module(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
