"""Finds the tensors in which vLLM's runner keeps a row for each request."""

from typing import Any

# The rest are staged-write tensors. Releases differ in which of these they have.
_PLAIN_TENSORS = ("last_sampled_tokens", "draft_tokens", "prompt_bin_mask", "output_bin_counts")


def request_state(runner: Any) -> list[Any]:
    """What to give `step` as its state."""
    # The older runner keeps its state on the host. A pipeline stage writes the results of an
    # earlier step, whose requests are not in this one.
    if not hasattr(runner, "req_states") or runner.parallel_config.pipeline_parallel_size > 1:
        return []
    found = list(runner.block_tables.block_tables)
    for holder in (runner.req_states, *getattr(runner.sampler, "__dict__", {}).values()):
        for name, value in getattr(holder, "__dict__", {}).items():
            if name in _PLAIN_TENSORS or type(value).__name__ == "StagedWriteTensor":
                found.append(value)
    tensors = [getattr(value, "gpu", value) for value in found if value is not None]
    return [tensor for tensor in tensors if len(tensor) == runner.req_states.max_num_reqs]
