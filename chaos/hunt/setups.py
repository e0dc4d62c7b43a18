"""The set-ups of vLLM that a hunt tries, chosen so that they cover pairs of options."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from random import Random

from msgspec import Struct

from chaos.core.options import SimulatorName
from chaos.standin.families import FAMILIES

# A dimension and its choice, as in "speculation=ngram".
OptionChoice = str
Pair = tuple[OptionChoice, OptionChoice]
_CANDIDATES = 30
# How often a dimension is left at its first choice. Few people turn everything on at once.
_PLAIN_SHARE = 0.45


def _speculation(method: str, tokens: int, **more: object) -> str:
    config = {"method": method, "num_speculative_tokens": tokens, **more}
    return f"--speculative-config {shlex.quote(json.dumps(config))}"


def _adapters(slots: int) -> str:
    return f"--enable-lora --max-loras {slots} --lora-modules a=random b=random c=random"


def _parsers() -> dict[str, str]:
    parsers = {name: f"--tool-call-parser {name}" for name in ("hermes", "llama3_json")}
    for family in FAMILIES.values():
        for place, name in enumerate(family.tool_parsers):
            own = [one for one in family.reasoning_parsers if one == name]
            reasoning = (*own, family.reasoning_parsers[place % len(family.reasoning_parsers)])[0]
            parsers[name] = f"--tool-call-parser {name}"
            parsers[f"{name}+{reasoning}"] = f"{parsers[name]} --reasoning-parser {reasoning}"
    return parsers


_SHARED = {
    "scheduling": {
        "async": "",
        "sync": "--no-async-scheduling",
        "deep-async": "--async-scheduling-depth 3",
    },
    "policy": {"fcfs": "", "priority": "--scheduling-policy priority"},
    "stream-interval": {"1": "", "3": "--stream-interval 3"},
}
# The options of `vllm serve` for each choice of each dimension. The plainest comes first.
DIMENSIONS: dict[SimulatorName, dict[str, dict[str, str]]] = {
    "emulator": {
        "model": {
            "llama": "tiny",
            "sliding": "tiny-sliding",
            "mamba": "tiny-mamba",
            "vision": "tiny-vision",
            "pooling": "tiny --runner pooling",
        },
        "speculation": {
            "none": "",
            "ngram": _speculation("ngram", 3),
            "suffix": _speculation("suffix", 4),
            "draft": _speculation("draft_model", 3),
            "sampled-draft": _speculation("draft_model", 2, draft_sample_method="probabilistic"),
            "eagle": _speculation("eagle", 1),
            "eagle3": _speculation("eagle3", 4),
            "by-batch-size": _speculation(
                "eagle", 3, num_speculative_tokens_per_batch_size=[[1, 1, 3], [2, 3, 1], [4, 64, 0]]
            ),
        },
        # They fill in a few steps. vLLM fits the context to them.
        "cache": {
            "tight": "--block-size 16 --num-gpu-blocks-override 48",
            "large-blocks": "--block-size 64 --num-gpu-blocks-override 16",
            "roomy": "--block-size 32 --num-gpu-blocks-override 56",
        },
        "prefix-cache": {
            "on": "",
            "off": "--no-enable-prefix-caching",
            "partial-blocks": "--prefix-match-unit 8",
            "checkpoints": "--prefix-match-unit 8 --enable-mamba-shared-prefix-checkpoint",
            "retention": "--prefix-cache-retention-interval 64",
        },
        "chunking": {
            "small": "--max-num-batched-tokens 64",
            "threshold": "--max-num-batched-tokens 256 --long-prefill-token-threshold 40",
            "fair-share": "--max-num-batched-tokens 256 --long-prefill-token-threshold 8 "
            "--long-prefill-token-threshold-adaptive",
            "off": "--no-enable-chunked-prefill --max-num-batched-tokens 8192",
        },
        "batch": {"8": "--max-num-seqs 8", "3": "--max-num-seqs 3", "32": "--max-num-seqs 32"},
        "admission": {
            "whole-prompt": "",
            "first-chunk": "--no-scheduler-reserve-full-isl",
            "watermark": "--watermark 0.1",
            "cache-aware": "--cache-aware-admission-window 4",
            "few-active": "--max-num-active-seqs 3",
            "every-third-step": "--prefill-schedule-interval 3",
        },
        "lora": {"none": "", "one-slot": _adapters(1), "two-slots": _adapters(2)},
        # Not on the stand-in, since guidance is known to refuse the tool calls that that is for.
        "grammar": {"auto": "", "guidance": "--structured-outputs-config.backend guidance"},
        "connector": {"none": "", "offloading": "--kv-offloading-size 0.002"},
        "parallelism": {
            "none": "",
            "multiprocess": "--distributed-executor-backend mp",
            "tensor": "--tensor-parallel-size 2",
            "pipeline": "--pipeline-parallel-size 2",
            "data": "--data-parallel-size 2 --api-server-count 1",
        },
        **_SHARED,
    },
    "standin": {
        "parsers": _parsers(),
        "cache": {"roomy": "", "tight": "--num-gpu-blocks-override 320"},
        "chunking": {"large": "", "small": "--max-num-batched-tokens 256 --max-num-seqs 16"},
        "api-servers": {"1": "", "2": "--api-server-count 2"},
        **_SHARED,
    },
}
_ALWAYS: dict[SimulatorName, str] = {
    "emulator": "--enable-sleep-mode --enable-prompt-tokens-details",
    "standin": "--enable-prompt-tokens-details",
}
_NOT_HYBRID = ("model=llama", "model=vision", "model=pooling")
# vLLM refuses these as it starts. Each is a choice, and those that it does not go with.
_CONFLICTS: dict[OptionChoice, tuple[str, ...]] = {
    "speculation=eagle3": ("model=sliding", "model=mamba"),
    "prefix-cache=partial-blocks": (*_NOT_HYBRID, "model=sliding"),
    "prefix-cache=checkpoints": (*_NOT_HYBRID, "model=sliding"),
    "prefix-cache=retention": (*_NOT_HYBRID, "model=mamba"),
    "model=pooling": ("speculation", "grammar", "stream-interval", "lora"),
}


class SetUp(Struct, frozen=True):
    """It is whole without the table, so a hunt can be resumed after that has changed."""

    simulator: SimulatorName
    choices: list[OptionChoice]
    # Those that are not the plainest.
    special: list[OptionChoice]
    # Of `vllm serve`.
    arguments: list[str]

    def __str__(self) -> str:
        return " ".join([self.simulator, *self.special])

    @property
    def pairs(self) -> set[Pair]:
        return set(combinations(self.choices, 2))


def setup_of(simulator: SimulatorName, **chosen: str) -> SetUp:
    """`chosen` has a choice for some dimensions, in the table's order."""
    dimensions = DIMENSIONS[simulator]
    choices = [f"{name}={one}" for name, one in chosen.items()]
    options = [dimensions[name][one] for name, one in chosen.items()]
    return SetUp(
        simulator,
        choices,
        [choice for choice in choices if _is_special(simulator, choice)],
        shlex.split(" ".join([*options, _ALWAYS[simulator]])),
    )


def all_pairs(simulator: SimulatorName) -> set[Pair]:
    choices = [[f"{name}={one}" for one in own] for name, own in DIMENSIONS[simulator].items()]
    pairs = ((a, b) for some, others in combinations(choices, 2) for a in some for b in others)
    return {pair for pair in pairs if not _is_conflict(simulator, pair)}


def next_setup(
    rng: Random, simulator: SimulatorName, served: Sequence[SetUp], refused: Sequence[SetUp]
) -> SetUp:
    """That with the most new pairs. A pair that was only in `refused` ones counts against it."""
    covered = set[Pair]().union(*(one.pairs for one in served if one.simulator == simulator))
    refusals = Counter(pair for one in refused if one.simulator == simulator for pair in one.pairs)

    def gain(setup: SetUp) -> float:
        return sum(1 - refusals[pair] ** 2 / 2 for pair in setup.pairs - covered)

    return max((_random_setup(rng, simulator) for _ in range(_CANDIDATES)), key=gain)


def _random_setup(rng: Random, simulator: SimulatorName) -> SetUp:
    while True:
        choices = {}
        for name, (plainest, *others) in DIMENSIONS[simulator].items():
            share = min(_PLAIN_SHARE, 3 / len(others))
            choices[name] = plainest if rng.random() < share else rng.choice(others)
        setup = setup_of(simulator, **choices)
        if not any(_is_conflict(simulator, pair) for pair in setup.pairs):
            return setup


def _is_conflict(simulator: SimulatorName, pair: Pair) -> bool:
    """A dimension's name stands for all of its choices but the plainest."""
    for one, other in (pair, pair[::-1]):
        conflicts, dimension = _CONFLICTS.get(one, ()), other.partition("=")[0]
        if other in conflicts or (dimension in conflicts and _is_special(simulator, other)):
            return True
    return False


def _is_special(simulator: SimulatorName, choice: OptionChoice) -> bool:
    name, _, value = choice.partition("=")
    return value != next(iter(DIMENSIONS[simulator][name]))
