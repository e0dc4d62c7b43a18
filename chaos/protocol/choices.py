"""What chat and completions share: chunks of numbered choices, usage, then [DONE]."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from msgspec.json import Decoder

from chaos.protocol.errors import error_in
from chaos.protocol.logprobs import LogprobChecker
from chaos.protocol.model import Answer, Choice, ServerError, Traits, Usage
from chaos.protocol.prompt_scores import read_prompt_scores
from chaos.protocol.reader import PIECE_BYTES, RECORD_BYTES, Reader
from chaos.protocol.request import Asked, truth
from chaos.protocol.token_rules import check_token_ids, is_usual, lowest_rank
from chaos.protocol.tool_calls import CallAssembler
from chaos.protocol.usage import check_generated, check_sum
from chaos.protocol.violations import Flags, quote
from chaos.protocol.wire import Chunk, Counts, Part

_CHUNK = Decoder(Chunk)
_decode_chunk = _CHUNK.decode
_FINISH_REASONS = frozenset(
    {"stop", "length", "tool_calls", "abort", "repetition"}  # vLLM's
    | {"content_filter", "function_call", "eos_token", "stop_sequence"}  # other servers'
)


class Draft:
    """One choice as it grows."""

    __slots__ = (
        *("calls", "counted", "finish_reason", "reasoning", "stopped", "text", "tokens"),
        *("token_ids", "logprobs", "prompt_ids", "prompt_logprobs"),
    )

    def __init__(self, flags: Flags) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.tokens: list[str] = []
        self.token_ids: list[int] = []
        self.logprobs: list[float] = []
        self.prompt_ids: list[int] = []
        self.prompt_logprobs: list[float] = []
        self.calls = CallAssembler(flags)
        self.finish_reason: str | None = None
        self.stopped = False  # by a stop string or a stop token
        self.counted = 0  # by running usage

    def choice(self) -> Choice:
        text, reasoning = "".join(self.text), "".join(self.reasoning)
        return Choice(
            *(text, reasoning, self.calls.calls(), self.finish_reason, self.tokens.copy()),
            *(self.token_ids.copy(), self.logprobs.copy(), self.prompt_ids, self.prompt_logprobs),
        )


class ChoicesReader(Reader, ABC):
    def __init__(self, body: Mapping[str, Any], traits: Traits, asked: Asked) -> None:
        super().__init__(body, traits)
        self._asked = asked
        self._request = body
        self._logprobs = LogprobChecker(
            self._flags, traits, asked.alternatives, asked.ranked, lowest_rank(body)
        )
        self._has_extras = truth(body.get("return_token_ids")) or "prompt_logprobs" in body
        self._exact_logprobs = traits.exact_logprobs
        self._drafts: dict[int, Draft] = {}
        self._usage: Counts | None = None
        self._has_running_usage = False
        self.choices_asked = asked.choices or 1

    @abstractmethod
    def _take_content(self, draft: Draft, part: Part) -> int:
        """Add a part's content to its choice. Returns the bytes added to the answer."""

    @abstractmethod
    def _check_choice(self, index: int, draft: Draft, all_tokens_known: bool) -> None: ...

    @abstractmethod
    def _logprobs_due(self, usage: Counts) -> int | None: ...

    @abstractmethod
    def _logprobs_case(self) -> str:
        """A suffix for details, so that one feature's defect can be waived by itself."""

    @property
    def awaits_first_token(self) -> bool:
        if not self.token_times:
            return True
        # Each choice is scheduled by itself, so some may end before the others begin.
        open_drafts = [draft for draft in self._drafts.values() if not draft.finish_reason]
        is_more_due = open_drafts or len(self._drafts) < (self._asked.choices or 0)
        has_begun = any(d.text or d.reasoning or d.calls or d.tokens for d in open_drafts)
        has_one_ended = len(open_drafts) < len(self._drafts)
        return bool(has_one_ended and is_more_due and not has_begun)

    def answer(self) -> Answer:
        counts = self._usage
        usage = Usage(counts.prompt_tokens, counts.completion_tokens) if counts else None
        return Answer([self._drafts[index].choice() for index in sorted(self._drafts)], usage)

    def _take(self, data: bytes, name: bytes) -> None:
        try:
            chunk = _decode_chunk(data)
        except (ValueError, RecursionError):
            if (repaired := self._decode(_CHUNK, data)) is None:
                return
            chunk = repaired
        if chunk.error:
            self._fail(error_in(data))
            return
        if self.done:
            self._flags.unless_damaged("done-marker", "data-after-done", "Data follows [DONE].")
            return
        if chunk.id != self.response_id and (chunk.id or chunk.choices):
            self._take_id(chunk.id)
        advanced = False
        for part in chunk.choices:
            draft = self._drafts.get(part.index) or self._open(part.index)
            if draft is None:
                continue
            size = self._take_content(draft, part)
            logprobs = part.logprobs
            if logprobs is not None:
                if logprobs.content is not None:
                    size += self._logprobs.take_tokens(logprobs.content, draft.tokens)
                else:
                    echo, is_aborted = self._asked.echo, part.finish_reason == "abort"
                    size += self._logprobs.take_columns(logprobs, draft.tokens, echo, is_aborted)
            if self._has_extras:
                self._take_extras(draft, part, chunk)
            if size or part.token_ids:
                advanced = True
                self._room -= size or PIECE_BYTES
            if part.finish_reason or (size and draft.finish_reason):
                self._take_ending(draft, part)
        if advanced:
            self.token_times.append(self._now)
        if chunk.usage is not None:
            self._take_usage(chunk.usage, chunk.choices)
        if chunk.timings is not None:
            # llama.cpp sends no logprobs for tokens that end inside a character or a stop string.
            self._exact_logprobs = False

    def _take_extras(self, draft: Draft, part: Part, chunk: Chunk) -> None:
        """vLLM's own fields: token ids, and the prompt's logprobs."""
        if ids := part.token_ids:
            draft.token_ids += ids
            self._room -= PIECE_BYTES * len(ids)
            if scores := part.logprobs:
                values = scores.token_logprobs or [one.logprob for one in scores.content or ()]
                draft.logprobs += [value for value in values if value is not None]
        if not draft.prompt_ids and (ids := part.prompt_token_ids or chunk.prompt_token_ids):
            draft.prompt_ids = ids
            self._room -= PIECE_BYTES * len(part.prompt_token_ids or ())
        # Chat's choices share one prompt.
        raw = part.prompt_logprobs or (chunk.prompt_logprobs if part.index == 0 else None)
        if raw and not self._streamed:
            # Other fields may leave out some of the prompt, and an abort may come before its end.
            is_cut = any(one.finish_reason == "abort" for one in chunk.choices)
            flags = self._flags if is_usual(self._request) and not is_cut else Flags()
            usage = chunk.usage if len(self._asked.prompts) == 1 else None
            length = usage.prompt_tokens if usage else None
            draft.prompt_logprobs = read_prompt_scores(flags, raw, draft.prompt_ids, length)

    def _open(self, index: int) -> Draft | None:
        count = self._asked.choices
        if index < 0 or (count is not None and index >= count):
            sentence = f"There is a choice {index}; the number requested is {count or 'unknown'}."
            self._flags.damage("choice-index", "out-of-range", sentence)
            return None
        self._room -= RECORD_BYTES
        if self._room < 0:
            return None
        draft = self._drafts[index] = Draft(self._flags)
        return draft

    def _take_ending(self, draft: Draft, part: Part) -> None:
        reason, subject = part.finish_reason, f"Choice {part.index}"
        if draft.finish_reason is None:
            draft.finish_reason, draft.stopped = reason, part.stop_reason is not None
            self._room -= len(reason or "")
            if reason == "error":
                self._fail(ServerError(None, "finish_reason", "A choice ended with an error"))
            elif reason not in _FINISH_REASONS:
                self._flags.add("finish-reason", "unknown", f"{subject} ends for {quote(reason)}.")
        elif not self._streamed:
            self._flags.damage("choice-index", "duplicate", f"{subject} appears twice.")
        elif reason:
            self._flags.unless_damaged("finish-reason", "repeated", f"{subject} ends twice.")
        else:
            sentence = f"{subject} goes on after its finish_reason."
            self._flags.unless_damaged("finish-reason", "output-after-finish", sentence)

    def _take_usage(self, usage: Counts, parts: list[Part]) -> None:
        generated = usage.completion_tokens
        check_sum(self._flags, usage.prompt_tokens, generated, usage.total_tokens)
        may_be_running = self._streamed and self._asked.running_usage and len(parts) == 1
        # A server that does not know the option may still put usage on a choice's last chunk.
        self._has_running_usage |= may_be_running and not parts[0].finish_reason
        if may_be_running and self._has_running_usage:
            # Running usage counts one choice alone.
            if draft := self._drafts.get(parts[0].index):
                if 0 <= generated < draft.counted:
                    sentence = f"Running usage falls from {draft.counted} to {generated} tokens."
                    self._flags.unless_damaged("usage", "running-count-fell", sentence)
                draft.counted = generated
            if self._asked.choices != 1:
                return
        self._usage = usage

    def _take_done_marker(self) -> None:
        if self.done:
            self._flags.unless_damaged("done-marker", "repeated", "[DONE] arrives twice.")
        self.done = True

    def _check_whole(self) -> None:
        if not self._check_endings():
            return
        self._check_usage()
        all_tokens_known = self._asked.logprobs and self._check_logprob_count()
        for index, draft in self._drafts.items():
            self._check_choice(index, draft, all_tokens_known)
            if draft.token_ids:
                check_token_ids(self._flags, self._request, draft.token_ids)

    def _check_endings(self) -> bool:
        """Whether every choice is there and has ended."""
        unfinished = [index for index, draft in self._drafts.items() if not draft.finish_reason]
        # Beam search can run out of candidates.
        due = 1 if self._asked.beam_search else self._asked.choices or 0
        absent = len(self._drafts) < due
        after = f"after {self.chunks} events"
        if not self.done and (unfinished or absent):
            sentence = f"The stream ends {after}, with neither a finish_reason nor [DONE]."
            self._flags.add("done-marker", "truncated", sentence)
        elif not self.done:
            self._flags.add("done-marker", "missing", f"The stream ends {after} without [DONE].")
        elif absent:
            sentence = f"{len(self._drafts)} choices arrived of the {due} requested."
            self._flags.add("choice-index", "choice-missing", sentence)
        elif unfinished:
            sentence = f"Choice {unfinished[0]} has no finish_reason {after}."
            self._flags.add("finish-reason", "missing", sentence)
        else:
            return True
        return False

    def _check_usage(self) -> None:
        drafts, each = self._drafts.values(), self._asked.max_tokens
        if self._flags.has("usage"):
            return
        if self._usage is not None:
            output = not self._asked.echo and any(d.text or d.reasoning or d.calls for d in drafts)
            limit = each and each * len(drafts)
            check_generated(self._flags, self._usage.completion_tokens, limit, output)
        elif self._asked.usage:
            self._flags.add("usage", "missing", "The response has no final usage.")
        if not self._asked.echo and (self._usage is None or len(drafts) > 1):
            longest = max((len(draft.tokens) for draft in drafts), default=0)
            check_generated(self._flags, longest, each, has_output=False)

    def _check_logprob_count(self) -> bool:
        """Whether the logprobs can be taken to cover every token."""
        drafts, case = self._drafts.values(), self._logprobs_case()
        count = sum(len(draft.tokens) for draft in drafts)
        if count == 0 and any(draft.text for draft in drafts) and self._exact_logprobs:
            # An aborted chat has nothing but the echoed message.
            if not (self._asked.echo and any(d.finish_reason == "abort" for d in drafts)):
                self._flags.add("logprobs", "missing" + case, "Logprobs were requested; none came.")
            return False
        if not self._exact_logprobs or self._flags.has("usage"):
            return False
        due = self._logprobs_due(self._usage) if self._usage else None
        if due is None:
            return not case  # a parser that holds tokens back may have dropped some unseen
        if count != due:
            detail = "fewer-than-usage" if count < due else "more-than-usage"
            sentence = f"There are {count} logprobs where usage calls for {due}."
            self._flags.add("logprobs", detail + case, sentence)
        return count == due
