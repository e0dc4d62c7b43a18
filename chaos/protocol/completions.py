"""The endpoint /v1/completions."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from chaos.protocol.api import NOT_OFFERED, PROOF, Api, FeatureProbe, Json
from chaos.protocol.choices import ChoicesReader, Draft
from chaos.protocol.leak import check_leak
from chaos.protocol.model import Traits
from chaos.protocol.reader import PIECE_BYTES
from chaos.protocol.request import asked_of_completions
from chaos.protocol.wire import Counts, Part


class CompletionsReader(ChoicesReader):
    def __init__(self, body: Mapping[str, Any], traits: Traits) -> None:
        super().__init__(body, traits, asked_of_completions(body))

    def _take_content(self, draft: Draft, part: Part) -> int:
        if text := part.text:
            draft.text.append(text)
            return PIECE_BYTES + len(text)
        if text is None and not (self._streamed and part.finish_reason):
            self._flags.damage("chunk-shape", "content-missing", "A choice has no text.")
        return 0

    def _logprobs_due(self, usage: Counts) -> int | None:
        asked = self._asked
        if not asked.echo:
            return usage.completion_tokens
        # Beside the prompt's ids, newer releases echo no logprobs, and older ones do.
        if asked.per_prompt is None or asked.choices != len(self._drafts) or asked.token_ids:
            return None
        # Usage counts each prompt once; each of its choices echoes it.
        echoed = usage.prompt_tokens * asked.per_prompt
        return echoed if asked.echo_only else echoed + usage.completion_tokens

    def _logprobs_case(self) -> str:
        return "-with-echo" if self._asked.echo else ""

    def _check_choice(self, index: int, draft: Draft, all_tokens_known: bool) -> None:
        asked = self._asked
        if not all_tokens_known or asked.choices is None or asked.per_prompt is None:
            return
        text, prompt = "".join(draft.text), asked.prompts[index // asked.per_prompt]
        if not isinstance(prompt, str):
            check_leak(self._flags, text, draft.tokens, "text-without-tokens-after-token-ids")
        elif not asked.echo:
            check_leak(self._flags, text, draft.tokens)
        elif text.startswith(prompt):
            # The echo is the prompt as sent, which its tokens may spell in a normalised form.
            check_leak(self._flags, text[len(prompt) :], draft.tokens)


class CompletionsApi(Api):
    name = "completions"
    summary = "OpenAI's text completions."
    path = "/v1/completions"
    reader = CompletionsReader
    reply_shape = "choices"
    prompt_fields = ("prompt",)
    budget_fields = ("max_tokens",)
    distinct_fields = ("max_tokens", "stream", "temperature", "n", "stop", "logprobs", "echo")
    liveness_rank = 1
    applies_template = False

    def logprobs(self, count: int) -> Json:
        return {"logprobs": count}

    def probes(self) -> Iterator[FeatureProbe]:
        yield from super().probes()
        probe = partial(FeatureProbe, path=self.path, remedy=NOT_OFFERED, needs=(self.name,))
        echo = {"prompt": f"{PROOF} and", "echo": True}
        yield probe("echo", body=echo, shows=lambda choice: PROOF in choice.text)
        yield probe("echo-logprobs", body=echo | {"logprobs": 1}, needs=("echo",), disruptive=True)
        yield probe("token-ids", body=lambda profile: {"prompt": [0, profile.token_ids - 1]})
        yield probe("prompt-lists", body={"prompt": ["Hi", "Ho"]})
