"""Loaded into vLLM's worker. Runs some launches of each kernel in the interpreter too."""

import json
import os
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import torch
from triton.runtime.jit import JITFunction
from vllm_chaos_emulator.kernels import addresses, interpreter, launch

COMPARED = (1, 3, 6)
launches = Counter()


class Extension:
    pass


def reachable(kernel, args, kwargs):
    given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
    tensors = {name: value for name, value in given.items() if torch.is_tensor(value)}
    storages = {id(tensor.untyped_storage()) for tensor in tensors.values()}
    for number, (storage, taken) in enumerate(addresses.live()):
        if id(storage) not in storages:
            tensors[f"{taken.place} {number}"] = torch.empty(0, dtype=torch.uint8).set_(storage)
    return tensors


def interpreted(tensors, run):
    """A child process has the same tensors at the same addresses."""
    with tempfile.NamedTemporaryFile() as file:
        if not (child := os.fork()):
            try:
                interpreter.install()
                run()
                torch.save({name: tensor.clone() for name, tensor in tensors.items()}, file.name)
            except Exception:
                torch.save(traceback.format_exc(), file.name)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        return torch.load(file.name)


def difference(ours, expected):
    if isinstance(expected, str):
        return expected
    for name, tensor in ours.items():
        tolerance = {torch.float64: 1e-4, torch.float32: 1e-4, torch.float16: 1e-2}.get(
            tensor.dtype
        )
        try:
            torch.testing.assert_close(
                tensor, expected[name], rtol=tolerance, atol=tolerance, equal_nan=True
            )
        except AssertionError as error:
            return f"{name}: {error}"
    return None


def run(kernel, *args, **kwargs):
    name = kernel.fn.__name__
    launches[name] += 1
    if launches[name] not in COMPARED:
        return launch.run(kernel, *args, **kwargs)
    tensors = reachable(kernel, args, kwargs)
    expected = interpreted(tensors, lambda: kernel.run(*args, **kwargs))
    launch.run(kernel, *args, **kwargs)
    with Path(os.environ["COMPARISONS"]).open("a") as file:
        print(json.dumps([name, difference(tensors, expected)]), file=file)
    return None


JITFunction.run = run
