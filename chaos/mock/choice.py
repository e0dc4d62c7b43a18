"""One sequence being generated: token limits, end of text and stop strings."""

from collections.abc import Iterator, Sequence
from itertools import cycle, repeat
from random import Random

from chaos.mock.bodies import Body
from chaos.mock.model import PlannedAnswer, spell
from chaos.mock.tokens import END, PADDING, WORDS, SpelledToken, id_of, name_of


class GeneratedChoice:
    def __init__(
        self,
        index: int,
        answer: PlannedAnswer,
        limit: int,
        body: Body,
        words: Sequence[str],
        seed: int,
    ) -> None:
        self.index = index
        self.answer = answer
        self.limit = limit
        self.ignore_eos = body.ignore_eos
        self.count = 0
        self.finish_reason = ""
        self.is_aborted = False
        self.stop_reason: str | int | None = None
        self._body = body
        self.stops = [body.stop] if isinstance(body.stop, str) else body.stop or []
        self._stop_ids = frozenset(body.stop_token_ids or ())
        self._held_back = ""
        self.allowed = {name_of(each): each for each in body.allowed_token_ids or ()}
        self.banned = {each for each, bias in (body.logit_bias or {}).items() if bias <= -100}
        self.banned.update(map(id_of, body.bad_words or ()))
        # Of the ids so far, for a request that asks for them. Their logprobs follow from it.
        self.digest = 0
        self._script = self._tokens(words, seed)

    def take(self, most: int) -> list[SpelledToken]:
        taken: list[SpelledToken] = []
        while len(taken) < most and not self.finish_reason:
            token = next(self._script)
            self.count += 1
            if self.banned or self._stop_ids:
                token = self._permitted(token)
            if self.is_aborted:
                self.finish_reason = "abort"
            elif token is END:
                self.finish_reason = "stop"
            elif self._stop_ids and self._may_stop() and id_of(token.name) in self._stop_ids:
                self.finish_reason, self.stop_reason = "stop", id_of(token.name)
            elif self.count >= self.limit:
                self.finish_reason = "length"
            if self.stops and token.kind == "content":
                token = token._replace(text=self._release(token.text))
            taken.append(token)
        return taken

    def id_of(self, token: SpelledToken) -> int:
        """Many ids share a name, so an allowed one stands for it."""
        usual = next(iter(self.allowed.values()), id_of(token.name))
        return self.allowed.get(token.name, usual)

    def _permitted(self, token: SpelledToken) -> SpelledToken:
        banned = self.banned if self._may_stop() else self.banned | self._stop_ids
        if token.kind != "content" or id_of(token.name) not in banned:
            return token
        return next(
            (SpelledToken(word, word) for word in WORDS if id_of(word) not in banned), token
        )

    def _may_stop(self) -> bool:
        return self.count > self._body.min_tokens

    def _tokens(self, words: Sequence[str], seed: int) -> Iterator[SpelledToken]:
        yield from spell(self.answer)
        filler: Iterator[SpelledToken] = repeat(PADDING)
        if not (self.answer.constrained or self.answer.calls):
            filler = cycle([SpelledToken(word, word) for word in Random(seed).choices(words, k=97)])
        while self.ignore_eos or self.count < self._body.min_tokens:
            yield next(filler)
        yield END

    def _release(self, new: str) -> str:
        """The text that can no longer turn out to be the start of a stop string."""
        text = self._held_back + new
        found = [
            (start, stop)
            for stop in self.stops
            if (start := text.find(stop, max(0, len(self._held_back) - len(stop) + 1))) >= 0
        ]
        if found and self._may_stop():
            start, stop = min(found)
            self.finish_reason, self.stop_reason = "stop", stop
            return text[: start + len(stop) if self._body.include_stop_str_in_output else start]
        keep = 0 if self.finish_reason else max(map(len, self.stops)) - 1
        cut = max(0, len(text) - keep)
        self._held_back = text[cut:]
        return text[:cut]
