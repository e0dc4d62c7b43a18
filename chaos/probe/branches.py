"""Imports modules with a look-up at the start of each branch. Their files are left as they are."""

from __future__ import annotations

import ast
import hashlib
import marshal
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_NAME = "_chaos_reached"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# Triton, numba and torch translate such a function, and could not translate the look-up.
_TRANSLATORS = ("jit", "compile")
# From a module's name and its number of branches, the mapping in which those are looked up.
ReachedIn = Callable[[str, int], Mapping[object, None]]


class Finder:
    def __init__(self, packages: tuple[str, ...], reached_in: ReachedIn) -> None:
        self._packages, self._reached_in = packages, reached_in

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if f"{name}.".startswith(self._packages) else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        reached_in = self._reached_in

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                branches, code = _compiled(self.path)
                setattr(module, _NAME, reached_in(name, branches))
                exec(code, vars(module))

        spec.loader = Loader(name, spec.loader.path)
        return spec


def _compiled(path: str) -> tuple[int, CodeType]:
    """Cached, since compiling vLLM takes longer than starting it."""
    source = Path(path).read_bytes()
    key = hashlib.sha256(MAGIC_NUMBER + Path(__file__).read_bytes() + os.fsencode(path) + source)
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cached = home / "vllm-chaos" / "coverage" / key.hexdigest()
    with suppress(OSError, EOFError, ValueError):
        branches, code = marshal.loads(cached.read_bytes())
        return branches, code
    tree = ast.parse(source, path)
    found = list(_branches(tree, is_in_function=False))
    for line, block, place in found:
        lookup = ast.Expr(
            ast.Subscript(ast.Name(_NAME, ast.Load()), ast.Constant(line), ast.Load())
        )
        for node in ast.walk(lookup):
            ast.copy_location(node, place)
        has_docstring = isinstance(place, _FUNCTIONS) and ast.get_docstring(place) is not None
        block.insert(has_docstring, lookup)
    result = len({line for line, _, _ in found}), compile(tree, path, "exec", dont_inherit=True)
    with suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        draft = cached.with_suffix(f".{os.getpid()}")
        draft.write_bytes(marshal.dumps(result))
        draft.replace(cached)
    return result


def _branches(node: Any, is_in_function: bool) -> Iterator[tuple[int, list[ast.stmt], ast.AST]]:
    """Each has the line of its statement, which is negative for an `if` that is not taken."""
    if isinstance(node, _FUNCTIONS):
        decorators = " ".join(map(ast.unparse, node.decorator_list))
        if any(word in decorators for word in _TRANSLATORS):
            return
        is_in_function = True
    if is_in_function:
        if isinstance(
            node, (*_FUNCTIONS, ast.If, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler)
        ):
            yield node.lineno, node.body, node
        if isinstance(node, ast.If):
            yield -node.lineno, node.orelse, node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _branches(child, is_in_function)
