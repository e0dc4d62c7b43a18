"""A valid request of any API, as prompts and the choices to generate for them."""

import time
import zlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from typing import Literal

from chaos.mock.bodies import MAX_CHOICES, Body
from chaos.mock.choice import GeneratedChoice
from chaos.mock.events import STEP, Json, WireEvent
from chaos.mock.model import PlannedAnswer, go_on_copying, obey, prose
from chaos.mock.options import MockOptions
from chaos.mock.refusal import LateRefusalError, RefusalError, require
from chaos.mock.structured import constraint_of
from chaos.mock.tokens import VOCABULARY_SIZE, WORDS, SpelledToken, id_of, name_of, split
from chaos.mock.tools import Toolbox

MAX_HELD_LOGPROBS = 2_000_000


@dataclass
class Prompt:
    text: str
    names: list[str]
    given_ids: list[int] | None = None

    @property
    def ids(self) -> list[int]:
        return self.given_ids or [id_of(name) for name in self.names]

    @classmethod
    def of(cls, source: str | list[int], body: Body, options: MockOptions) -> "Prompt":
        limit, keep = options.max_model_len, body.truncate_prompt_tokens
        keep = limit - 1 if keep == -1 else keep
        require(keep is None or 0 < keep <= limit, f"truncate_prompt_tokens must be 1 to {limit}.")
        if keep:
            source = source[-keep * 9 :]  # No token is longer.
        pieces = split(source) if isinstance(source, str) else map(name_of, source)
        names = list(pieces)[-keep:] if keep else list(islice(pieces, limit))
        require(names, "The decoder prompt cannot be empty", "prompt")
        require(
            len(names) < limit,
            f"This model's maximum context length is {limit} tokens. However, your prompt "
            f"contains at least {limit} input tokens. Please shorten the input prompt.",
            "input_tokens",
        )
        return cls(
            "".join(names), names, None if isinstance(source, str) else source[-len(names) :]
        )


@dataclass
class Generation:
    api: Literal["chat", "completions", "responses", "messages", "pooling"]
    id: str
    options: MockOptions
    body: Body
    prompts: list[Prompt]
    max_tokens: int | None
    top_logprobs: int | None
    toolbox: Toolbox | None = None
    reasons: bool = False
    # The path of the adapter, and a digest of each picture.
    adapter: str = ""
    pictures: list[int] = field(default_factory=list)
    generated: int = 0
    cached_tokens: int | None = None
    # Another number gives other logprobs to requests that ask for token ids or a prompt's scores.
    weights: int = 0
    created: int = field(default_factory=lambda: int(time.time()))

    def __post_init__(self) -> None:
        self.stream = bool(self.body.stream)
        self.n = self.body.n or 1
        self.prompt_tokens = sum(len(prompt.names) for prompt in self.prompts)
        asked = self.body.stream_options
        self.final_usage = bool(asked and asked.include_usage)
        self.continuous_usage = bool(asked and self.final_usage and asked.continuous_usage_stats)
        self._validate()
        self._constraint = constraint_of(self.body, "structured-outputs" in self.options.without)
        self._words = [name_of(each) for each in self.body.allowed_token_ids or ()] or WORDS
        self.choices = [self._choice(index) for index in range(len(self.prompts) * self.n)]
        self.unfinished = list(self.choices)
        message = f"A reply that is not streamed is limited to {MAX_HELD_LOGPROBS} logprobs."
        require(self.stream or self._logprobs_to_hold() <= MAX_HELD_LOGPROBS, message, "logprobs")

    def prompt_of(self, choice: GeneratedChoice) -> Prompt:
        return self.prompts[choice.index // self.n]

    def steps(self) -> Iterator[list[tuple[GeneratedChoice, list[SpelledToken]]]]:
        """What each unfinished choice gains, one engine step at a time."""
        most = 3 if "multi-token-chunks" in self.options.quirk else 1
        while self.unfinished:
            step = [(choice, choice.take(most)) for choice in self.unfinished]
            for choice, taken in step:
                self.generated += len(taken)
                if choice.finish_reason:
                    self.unfinished.remove(choice)
            yield step

    def to_the_end(
        self,
    ) -> Generator[WireEvent, None, list[tuple[GeneratedChoice, list[SpelledToken]]]]:
        """Wait out every step, then return each choice with all its tokens."""
        whole: dict[GeneratedChoice, list[SpelledToken]] = {choice: [] for choice in self.choices}
        yield STEP
        for step in self.steps():
            for choice, taken in step:
                whole[choice] += taken
            if self.unfinished:
                yield STEP
        return list(whole.items())

    def usage(self, choice: GeneratedChoice | None = None) -> Json:
        prompt = len(self.prompt_of(choice).names) if choice else self.prompt_tokens
        made = choice.count if choice else self.generated
        usage: Json = {"prompt_tokens": prompt, "total_tokens": prompt + made}
        if self.cached_tokens is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": self.cached_tokens}
        return usage | {"completion_tokens": made}

    def envelope(self, kind: str) -> Json:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.options.model}

    def _choice(self, index: int) -> GeneratedChoice:
        prompt, body = self.prompts[index // self.n], self.body
        sampling = "" if body.temperature == 0 else f"{body.seed} {index % self.n}"
        seed = zlib.crc32(f"{sampling} {prompt.text}".encode())
        room = self.options.max_model_len - len(prompt.names)
        limit = min(room, self.max_tokens or room)
        return GeneratedChoice(
            index, self._answer(prompt, Random(seed)), limit, body, self._words, seed
        )

    def _answer(self, prompt: Prompt, random: Random) -> PlannedAnswer:
        answer = PlannedAnswer(reasoning=prose(random, 4, 10) if self.reasons else "")
        if self.toolbox and (calls := self.toolbox.calls(prompt.text, random)):
            answer.calls = calls
        elif self._constraint:
            answer.text, answer.constrained = self._constraint(random), True
        else:
            text, is_free = prompt.text, not self.body.allowed_token_ids
            obeyed = obey(text) or go_on_copying(text) if is_free else None
            answer.text = obeyed or prose(random, 30, 120, self._words)
        return answer

    def _logprobs_to_hold(self) -> int:
        body, top = self.body, self.top_logprobs or 0
        made = sum(
            c.limit if body.ignore_eos else min(c.limit, body.min_tokens + len(c.answer.text))
            for c in self.choices
        )
        scored_prompt = (top + 1) * bool(body.echo) + (body.prompt_logprobs or 0)
        return made * (top + 1) + self.prompt_tokens * self.n * scored_prompt

    def _validate(self) -> None:
        body, most, context = self.body, self.max_tokens, self.options.max_model_len
        if body.stream_options and not self.stream:
            message = "Stream options can only be defined when `stream=True`."
            raise RefusalError(message, "stream_options")
        if body.prompt_logprobs and self.stream:
            message = "`prompt_logprobs` are not available when `stream=True`."
            raise RefusalError(message, "prompt_logprobs")
        if most is not None:
            require(most >= 1, f"max_tokens must be at least 1, got {most}.", "max_tokens")
            message = f"max_tokens={most} cannot be greater than max_model_len={context}."
            require(most <= context, message, "max_tokens")
        message = f"min_tokens must be less than or equal to max_tokens, got {body.min_tokens}."
        require(body.min_tokens <= (most or context), message, "min_tokens")
        message = f"n must be 1 when using greedy sampling, got {self.n}."
        require(self.n == 1 or body.temperature != 0, message, "n")
        message = f"A request is limited to {MAX_CHOICES} choices."
        require(len(self.prompts) * self.n <= MAX_CHOICES, message, "n")
        for kind, asked in (("sample", self.top_logprobs), ("prompt", body.prompt_logprobs)):
            wanted = VOCABULARY_SIZE if asked == -1 else asked or 0
            if wanted > self.options.max_logprobs:
                late = self.stream and self.api != "responses"
                raise (LateRefusalError if late else RefusalError)(
                    f"Requested {kind} logprobs of {wanted}, which is greater than max allowed: "
                    f"{self.options.max_logprobs}",
                    "logprobs" if kind == "sample" else "prompt_logprobs",
                )
