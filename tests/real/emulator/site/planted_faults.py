"""A vLLM plugin that silently corrupts some answers. It needs the worker in the engine's process.

The file $PLANTED_FAULT names the fault and the share of requests, such as `zeroed-block 0.2`, and
may change at any time. Each request that is struck gets a line in $PLANTED_FAULT.log.
"""

import copy
import os
import sys
import zlib
from collections import deque
from pathlib import Path

SWITCH = Path(os.environ["PLANTED_FAULT"])
struck = set()
# Of recent requests: the first block that each one filled itself, and their allowed_token_ids.
blocks, masks = deque(maxlen=8), deque(maxlen=1)


def plugin():
    if core := sys.modules.get("vllm.v1.engine.core"):
        wrap(core.EngineCore, "_initialize_kv_caches", install)


def wrap(owner, name, wrapper):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **named: wrapper(original, *args, **named))


def install(original, *args):
    """By now the emulator has made the model runner safe to import."""
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

    result = original(*args)
    wrap(GPUModelRunner, "add_requests", add_requests)
    wrap(GPUModelRunner, "prepare_attn", prepare_attn)
    wrap(RejectionSampler, "_verify", verify)
    return result


def is_due(fault, request):
    name, _, share = SWITCH.read_text().partition(" ")
    return name == fault and zlib.crc32(request.encode()) < float(share or 1) * 2**32


def note(request):
    if request not in struck:
        struck.add(request)
        with SWITCH.with_suffix(".log").open("a") as log:
            print(request, file=log)


def other_block(own):
    return next((block for block in blocks if block not in own), None)


def add_requests(original, runner, output):
    for new in output.scheduled_new_reqs:
        own, hits = (
            list(new.block_ids[0]),
            new.num_computed_tokens // runner.cache_config.block_size,
        )
        # A cached block has since been given to another request.
        if hits and is_due("stale-prefix", new.req_id) and (other := other_block(own)):
            at = zlib.adler32(new.req_id.encode()) % hits
            new.block_ids = ([*own[:at], other, *own[at + 1 :]],)
            note(new.req_id)
        blocks.extend(own[hits : hits + 1])
        if new.sampling_params.allowed_token_ids:
            masks.append(new.sampling_params.allowed_token_ids)
        elif masks and is_due("foreign-mask", new.req_id):
            new.sampling_params = copy.copy(new.sampling_params)
            new.sampling_params.allowed_token_ids = masks[0]
            note(new.req_id)
    return original(runner, output)


def prepare_attn(original, runner, batch):
    """One block of the prompt is read from the wrong place while the answer is decoded."""
    tables, slots = original(runner, batch)
    verify.requests = batch.req_ids
    for row, request in enumerate(batch.req_ids):
        prompt = int(runner.req_states.prefill_len.np[batch.idx_mapping_np[row]])
        full = prompt // runner.cache_config.block_size
        if not full or batch.positions[batch.query_start_loc_np[row]] < prompt:
            continue
        at = zlib.adler32(request.encode()) % full
        if is_due("zeroed-block", request):
            tables[0][row, at] = 0  # vLLM never writes to this one.
            note(request)
        elif is_due("foreign-block", request) and (other := other_block(tables[0][row].tolist())):
            tables[0][row, at] = other
            note(request)
    return tables, slots


def verify(original, sampler, logits, draft_logits, drafts, positions, starts, *rest):
    """The first draft token is accepted, whatever the model says."""
    logits = logits.clone()
    for row, request in enumerate(verify.requests):
        first, end = int(starts[row]), int(starts[row + 1])
        if end - first > 1 and is_due("wrong-acceptance", request):
            draft = int(drafts[first + 1])
            if draft >= 0 and draft != logits[first].argmax():
                logits[first, draft] = logits[first].max() + 50
                note(request)
    return original(sampler, logits, draft_logits, drafts, positions, starts, *rest)
