"""The requests that fill a KV cache, and how many a server needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from random import Random

from chaos.events import ServerSample
from chaos.workloads import prompts
from chaos.workloads.base import COMPLETIONS, Request, Workload

NEEDS = ("completions", "prompt-lists", "ignore_eos")
USUAL_LONGEST_PROMPT = 32_768
# An answer must last until the cache is full, and yet end soon if the server misses our leaving.
_LONGEST_ANSWER = 8192
# Enough that their growth soon takes the last free blocks, and under any usual max_num_seqs.
_SEQUENCES = 64
_SHORTEST_PROMPT = 256
# Of one request. vLLM takes 1,024 prompts.
_MAX_PROMPTS, _MIN_TOKENS, _MAX_TOKENS = 512, 2**14, 2**20
# Tokens that a tokenizer may add to a prompt.
_SLACK = 16
STEADY_SAMPLES = 8


@dataclass
class CacheFill:
    workload: str
    cache_tokens: int
    context_length: int
    # The user's own limit.
    longest_prompt: int | None = None
    # How many sequences to share the cache between.
    sequences: int = _SEQUENCES

    @property
    def prompt_tokens(self) -> int:
        share = max(_SHORTEST_PROMPT, self.cache_tokens // self.sequences)
        # Attention makes a longer prompt slow, so it is only for a server that runs few at once.
        if self.sequences == _SEQUENCES:
            share = min(share, USUAL_LONGEST_PROMPT)
        room = self.context_length - self._answer_tokens - _SLACK
        return max(1, min(share, room, self.longest_prompt or room))

    @property
    def _answer_tokens(self) -> int:
        return max(1, min(_LONGEST_ANSWER, self.context_length * 3 // 8))

    def fit_to(self, sequence_limit: int) -> bool:
        """Whether longer prompts could fill the cache of a server that runs so many at once."""
        before = self.prompt_tokens
        self.sequences = max(1, min(self.sequences - 1, sequence_limit * 3 // 4))
        most = sequence_limit * (self.prompt_tokens + self._answer_tokens // 2)
        return self.prompt_tokens > before and most > self.cache_tokens

    def next_lengths(self, share_used: float, tokens_open: int, requests_left: int) -> list[int]:
        """The next request's prompts. The gauge does not yet show those that are still to run."""
        room = self.cache_tokens - max(round(share_used * self.cache_tokens), tokens_open)
        if requests_left < 1 or room < _SLACK:
            return []
        longest = self.prompt_tokens
        share = max(longest, _MIN_TOKENS, room // requests_left)
        tokens = min(room, share, _MAX_TOKENS, _MAX_PROMPTS * longest)
        count = ceil(tokens / longest)
        # Whole prompts where there is room, since each takes one of the server's sequences.
        return [min(longest, room // count)] * count

    def request(self, rng: Random, lengths: Sequence[int]) -> Request:
        """Not streamed, since chunks of hundreds of sequences would make the tester lag."""
        texts = [prompts.filler(rng, tokens) for tokens in lengths]
        body = {"prompt": texts, "max_tokens": self._answer_tokens, "ignore_eos": True}
        # A gateway may limit the size of a body.
        return Request(COMPLETIONS, body | {"stream": False}, invites_refusal=True)

    def sequence_limit(self, samples: Sequence[ServerSample], sequences_open: int) -> int | None:
        """How many sequences the server runs, if it keeps others waiting while it has room."""
        if len(samples) < STEADY_SAMPLES or not all(sample.waiting for sample in samples):
            return None
        first, last = samples[0], samples[-1]
        running = [round(sample.running or 0) for sample in samples]
        used = [(sample.fullest_kv or 0) * self.cache_tokens for sample in samples]
        generated = (last.generated_tokens or 0) - (first.generated_tokens or 0)
        has_room = self.cache_tokens - max(used) > 2 * max(self.prompt_tokens, self._other_prompt)
        # A long prefill keeps others waiting too, but takes blocks faster than tokens come.
        only_decodes = generated > 0 and abs(used[-1] - used[0]) < 2 * generated + 64 * max(running)
        is_steady = min(running) > 0 and min(running) >= 0.9 * max(running)
        # Requests also wait for a grammar or an adapter. Ours wait only for a place.
        is_ours = sequences_open >= max(running)
        return max(running) if has_room and only_decodes and is_steady and is_ours else None

    @property
    def _other_prompt(self) -> int:
        """One of the rest of the load, which may head the queue."""
        return min(self.context_length, self.longest_prompt or USUAL_LONGEST_PROMPT)


class CacheFilling(Workload):
    """A workload that has done its job only if it put the server under pressure."""

    def cache_fill(self, cache_tokens: int) -> CacheFill | None:
        """None if the user has turned it off."""
        raise NotImplementedError
