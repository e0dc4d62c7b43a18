"""Responses that the server keeps: fetched, run in the background, cancelled and continued."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from chaos.core.recorded_request import is_plain_id
from chaos.protocol import Answer, Violation
from chaos.protocol.stored_responses import BACKGROUND_TOKENS, CANCELLED, CancelApi, FetchApi
from chaos.protocol.violations import quote
from chaos.wire import Profile
from chaos.workloads import prompts
from chaos.workloads.base import RESPONSES, Request, Session, Turn, Verify, Workload
from chaos.workloads.budget import answer_budget, has_room
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker
from chaos.workloads.toolbox import can_be_sent_back

# vLLM never frees what it stores. So the run's first sessions all store, and then ever fewer:
# this many more each time that the number of sessions has grown 2.7 times.
STORING_SESSIONS = 24
_TOKENS = 24
# A router that does not know where a Response is may find it at another try.
_FETCHES = 3
_NEXT = "Go on."


class StoredResponses(Workload):
    name = "stored-responses"
    summary = "Stored and background Responses, which are fetched, cancelled and continued."
    needs = (FetchApi.name,)
    is_optional = True

    def __init__(self, profile: Profile, options: Mapping[str, Any]) -> None:
        super().__init__(profile, options)
        self._sessions = 0

    def session(self, rng: Random) -> Session:
        self._sessions += self.place.workers
        if rng.random() * self._sessions >= STORING_SESSIONS:
            return self._unstored(rng)
        return self._cancelled(rng) if rng.random() < 0.3 else self._stored(rng)

    def did_its_job(self, answer: Answer) -> bool:
        return answer.is_stored

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        """Each goes by the latest reply, which is the one that the request names."""
        if not request.previous_id:
            return None
        asked, before = next(turn for turn in reversed(earlier) if turn.answer)
        assert before is not None
        if request.path == RESPONSES:
            is_next = request.body.get("previous_response_id") == before.id
            return partial(_check_history, before) if is_next else None
        if request.method == "POST":
            return partial(_check_cancel, before)
        return _check_absent if asked.body.get("store") is False else partial(_check_same, before)

    def _unstored(self, rng: Random) -> Session:
        turns: list[Turn] = []
        answer = yield from self._send(self._new(rng, store=False), turns)
        if answer and rng.random() < 0.1:
            yield from self._send(replace(_fetch(answer), invites_refusal=True), turns)

    def _stored(self, rng: Random) -> Session:
        turns: list[Turn] = []
        is_background = rng.random() < 0.5
        # Only an answer that has got past its reasoning can be continued.
        budget = _TOKENS if is_background else answer_budget(self.profile, _TOKENS)
        first = self._new(rng, store=True, background=is_background, max_output_tokens=budget)
        if not (answer := (yield from self._send(first, turns))):
            return
        if is_background and first.body["stream"]:
            query = rng.choice(({"stream": True}, {"stream": True, "starting_after": 0}))
            yield from self._send(_fetch(answer, query), turns)
        fetched = yield from self._send(_fetch(answer), turns, _FETCHES)
        if not (fetched and can_be_sent_back(text := fetched.choices[0].text)):
            return
        if has_room(self.profile, fetched, [text, _NEXT], _TOKENS):
            body = {"input": _NEXT, "previous_response_id": fetched.id} | _settings(
                rng, store=False
            )
            yield from self._send(Request(RESPONSES, body, previous_id=fetched.id), turns)

    def _cancelled(self, rng: Random) -> Session:
        turns: list[Turn] = []
        budget = min(BACKGROUND_TOKENS, self.profile.context_length // 4)
        first = self._new(rng, store=True, background=True, stream=False, max_output_tokens=budget)
        if answer := (yield from self._send(first, turns)):
            # One that has finished meanwhile can't be cancelled.
            path = CancelApi.path.format(id=answer.id)
            yield from self._send(
                Request(path, {}, invites_refusal=True, previous_id=answer.id), turns
            )
            yield from self._send(_fetch(answer), turns, _FETCHES)

    def _new(self, rng: Random, **fields: object) -> Request:
        text = f"Reference {new_marker(rng)}. Write a long story about {prompts.words(rng, 4)}."
        return Request(RESPONSES, {"input": text} | _settings(rng, **fields))

    def _send(
        self, request: Request, turns: list[Turn], tries: int = 1
    ) -> Generator[Request, Answer | None, Answer | None]:
        """The answer, if it has an id that a later request can name."""
        if turns:
            verify = self.check_for(request, turns)
            request = replace(request, verify=verify, earlier_text=turns[0].request.body["input"])
        for _ in range(tries):
            if answer := (yield request):
                turns.append(Turn(request, answer))
                return answer if is_plain_id(answer.id) else None
        return None


def _settings(rng: Random, **fields: object) -> Json:
    return {"max_output_tokens": _TOKENS, "stream": rng.random() < 0.3, **fields}


def _fetch(answer: Answer, query: Json | None = None) -> Request:
    path = FetchApi.path.format(id=answer.id)
    return Request(path, query or {}, method="GET", previous_id=answer.id)


def _violation(detail: str, sentence: str) -> Violation:
    return Violation("stored-responses", detail, sentence)


def _check_id(before: Answer, answer: Answer) -> Iterator[Violation]:
    if answer.id != before.id:
        yield _violation("wrong-id", f"{quote(before.id)} was named, and {quote(answer.id)} came.")


def _check_same(before: Answer, fetched: Answer) -> Iterator[Violation]:
    """One that was still running has no choice yet, and may have ended in any way."""
    if wrong := next(_check_id(before, fetched), None):
        yield wrong
    elif before.choices and fetched.choices:
        was, now = before.choices[0], fetched.choices[0]
        if was.finish_reason == CANCELLED:
            if now.finish_reason != CANCELLED:
                yield _violation("cancel-ignored", "A cancelled Response went on to its end.")
        elif (was.text, was.reasoning) != (now.text, now.reasoning):
            said = (quote(one.reasoning + one.text) for one in (was, now))
            yield _violation("text-differs", "The answer was {}, and is now {}.".format(*said))
        elif (was.finish_reason, before.usage) != (now.finish_reason, fetched.usage):
            sentence = f"It ended with {was.finish_reason} and {before.usage}, "
            yield _violation(
                "end-differs", f"{sentence}now {now.finish_reason} and {fetched.usage}."
            )


def _check_cancel(before: Answer, answer: Answer) -> Iterator[Violation]:
    yield from _check_id(before, answer)
    if not answer.choices:
        yield _violation("cancel-ignored", "The cancel was accepted, and the Response still runs.")


def _check_absent(_: Answer) -> Iterator[Violation]:
    yield _violation("stored-unasked", "A Response that was sent with store: false can be fetched.")


def _check_history(before: Answer, answer: Answer) -> Iterator[Violation]:
    if before.usage and answer.usage and answer.usage.prompt_tokens <= before.usage.prompt_tokens:
        counts = f"{answer.usage.prompt_tokens} tokens, after one of {before.usage.prompt_tokens}"
        yield _violation("history-lost", f"The prompt of a continued Response has {counts}.")
