from random import Random
from typing import Annotated

from msgspec import Meta

from chaos.protocol import Answer
from chaos.scenario import Section
from chaos.workloads import fields, prompts
from chaos.workloads.base import COMPLETIONS, TEXT_APIS, Request, Session
from chaos.workloads.budget import answer_budget
from chaos.workloads.cache_fill import USUAL_LONGEST_PROMPT, CacheFill, CacheFilling
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker

_SHARED_PREFIXES = 4
# A chat template and the closing question, in tokens, with room to spare.
_OVERHEAD = 200


class Pressure(CacheFilling):
    name = "pressure"
    needs_one_of = TEXT_APIS
    summary = "Long prompts, bursts, floods and a full KV cache, to force queueing and preemption."
    uses = ("ignore_eos", "n", "prompt-lists")
    disruptive = True

    class Options(Section, frozen=True):
        longest_prompt: Annotated[int, Meta(ge=16, le=1_000_000)] | None = None
        fill_cache: bool = True

    def session(self, rng: Random) -> Session:
        kinds = (self._shared_prefix, self._long, self._burst, self._flood)
        return rng.choices(kinds, (4, 3, 2, 1))[0](rng, fields.text_api(rng, self.profile))

    def did_its_job(self, answer: Answer) -> bool:
        return answer.usage is not None and answer.usage.prompt_tokens >= self._longest // 4

    def cache_fill(self, cache_tokens: int) -> CacheFill | None:
        context, longest = self.profile.context_length, self.options.longest_prompt
        fill = CacheFill(self.name, cache_tokens, context, longest)
        return fill if self.options.fill_cache else None

    @property
    def _longest(self) -> int:
        room = self.profile.context_length * 3 // 4 - _OVERHEAD
        return max(1, min(room, int(self.options.longest_prompt or USUAL_LONGEST_PROMPT)))

    def _shared_prefix(self, rng: Random, path: str) -> Session:
        """Every user cuts the same few texts, at any point within a cache block."""
        text = Random(rng.randrange(_SHARED_PREFIXES))
        prefix = prompts.filler(text, rng.randint(self._longest // 8, self._longest // 2))
        for _ in range(rng.randint(1, 3)):
            body = fields.asking(path, f"{prefix}\n{prompts.repeat_order(rng, new_marker(rng))}")
            thinks = path != COMPLETIONS and "reasoning" in self.profile.features
            tokens = answer_budget(self.profile, 64) if thinks else 64
            yield Request(path, body | self._answer(rng, tokens))

    def _long(self, rng: Random, path: str) -> Session:
        """Sequences that grow after they were admitted are what forces preemption."""
        filler = prompts.filler(rng, rng.randint(self._longest // 4, self._longest))
        body = fields.asking(path, f"Reference {new_marker(rng)}. {filler}\nGo on.")
        body |= self._answer(rng, rng.choice((64, 256, 512)))
        if "ignore_eos" in self.profile.features:
            body["ignore_eos"] = True
        yield Request(path, body)

    def _burst(self, rng: Random, path: str) -> Session:
        """Many sequences reach the scheduler in one step."""
        profile, count = self.profile, rng.choice((4, 8, 16))
        body = fields.asking(path, prompts.prompt(rng, profile)) | self._answer(rng, 48)
        if path == COMPLETIONS and "prompt-lists" in profile.features:
            body["prompt"] = [prompts.prompt(rng, profile) for _ in range(2 * count)]
        elif "n" in profile.features:
            body |= {"n": count, "temperature": 1}
        yield Request(path, body)

    def _flood(self, rng: Random, path: str) -> Session:
        for _ in range(rng.randint(10, 50)):
            body = fields.asking(path, f"Reference {new_marker(rng)}.") | self._answer(rng, 1)
            if (yield Request(path, body)) is None:
                return

    def _answer(self, rng: Random, tokens: int) -> Json:
        most = max(1, self.profile.context_length // 4)
        return {"max_tokens": min(tokens, most), **fields.delivery(rng, 0.8 if tokens > 1 else 0.5)}
