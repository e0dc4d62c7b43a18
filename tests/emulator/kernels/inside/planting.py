"""Loaded into the worker. Plants the fault that PLANTED names, in a step with enough requests."""

import os

import torch
import triton
import triton.language as tl
from vllm.v1.worker.gpu import model_runner

update = model_runner.post_update


class Extension:
    pass


@triton.jit
def needs_a_gpu(out):
    tl.store(out, tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, True, 1))


def post_update(rows, *args, **kwargs):
    if len(rows) >= int(os.environ["PLANTED_BATCH"]):
        if os.environ["PLANTED"] == "limit":
            needs_a_gpu[(1,)](torch.zeros(1))
        else:
            tokens, lengths = args[7:9]
            lengths[rows.min()] = tokens.shape[1]
    update(rows, *args, **kwargs)


model_runner.post_update = post_update
