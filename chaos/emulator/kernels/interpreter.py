"""Runs kernels in Triton's own interpreter: the reference for tests and for the benchmark."""

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction


def install() -> None:
    JITFunction.run = _launch
    JITFunction.__call__ = lambda self, *args, **kwargs: _interpreted(self.fn)(*args, **kwargs)
    # The interpreter copies its globals into the module of each kernel.
    interpreter._chaos_loop = _loop
    interpreter._chaos_boolean = _boolean
    interpreter.FunctionRewriter.ast_transformer = _LikeTheCompiler()


@cache
def _interpreted(function: Callable[..., Any]) -> Any:
    return interpreter.InterpretedFunction(function)


def _launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    if warmup:
        return
    if callable(grid):
        grid = grid(dict(zip(kernel.arg_names, args, strict=False)) | kwargs)
    with np.errstate(all="ignore"):
        _interpreted(kernel.fn).run(*args, grid=tuple(grid), warmup=False, **kwargs)


def _loop(values: Iterable[Any]) -> Iterator[Any]:
    return (interpreter.interpreter_semantic.to_tensor(value, False) for value in values)


def _boolean(is_and: bool, *operands: Callable[[], Any]) -> Any:
    semantic = interpreter.interpreter_semantic
    combine = semantic.logical_and if is_and else semantic.logical_or
    result = None
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            result = value if result is None else combine(result, value)
        elif bool(value) != is_and:
            return value
    return value if result is None else result


def _call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(args), [])


class _LikeTheCompiler(ast.NodeTransformer):
    """In a compiled kernel a loop variable is a tensor, and `and` and `or` work lane by lane."""

    def visit_Assign(self, node: ast.Assign) -> Any:
        node.value = self.visit(node.value)
        return interpreter.ASTTransformer().visit_Assign(node)

    def visit_For(self, node: ast.For) -> ast.For:
        self.generic_visit(node)
        if "static_range" not in ast.unparse(node.iter):
            node.iter = ast.copy_location(_call("_chaos_loop", node.iter), node.iter)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.Call:
        self.generic_visit(node)
        nothing = ast.arguments([], [], None, [], [], None, [])
        operands = [ast.Lambda(nothing, value) for value in node.values]
        is_and = ast.Constant(isinstance(node.op, ast.And))
        return ast.copy_location(_call("_chaos_boolean", is_and, *operands), node)
