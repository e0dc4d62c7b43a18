from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import Any

from chaos.protocol import Answer, Violation, api_at
from chaos.protocol.token_rules import BAN, NO_PENALTIES
from chaos.wire import Profile
from chaos.workloads import fields, prompts
from chaos.workloads.base import COMPLETIONS, TEXT_APIS, Request, Session, Turn, Verify, Workload
from chaos.workloads.fields import Json, token_ids

_STOPS = (".", "\n", " the", "er", "e a", "é", "世界", "🙂", "river stone", "zq", "never said")
# Each is also the name of the trial that shows that the server takes it.
KNOBS: dict[str, Callable[[Random, Profile], Any]] = {
    "top_p": lambda rng, _: rng.choice((0.1, 0.9, 1)),
    "top_k": lambda rng, _: rng.choice((1, 2, 40)),
    "min_p": lambda rng, _: rng.choice((0.05, 0.5)),
    "seed": lambda rng, _: rng.getrandbits(31),
    "presence_penalty": lambda rng, _: rng.choice((-2, 0.5, 2)),
    "frequency_penalty": lambda rng, _: rng.choice((-2, 0.5, 2)),
    "repetition_penalty": lambda rng, _: rng.choice((0.8, 1.3)),
    "logit_bias": lambda rng, profile: {
        str(i): rng.choice((-100, -5, 5)) for i in token_ids(rng, profile, 3)
    },
    "allowed_token_ids": lambda rng, profile: sorted(
        set(token_ids(rng, profile, rng.randint(20, 60)))
    ),
    "bad_words": lambda rng, _: rng.sample(prompts.WORDS, 2),
    "stop_token_ids": lambda rng, profile: token_ids(rng, profile, 3),
    "include_stop_str_in_output": lambda rng, _: True,
    "skip_special_tokens": lambda rng, _: False,
    "stream_interval": lambda rng, _: rng.randint(2, 9),
    "ignore_eos": lambda rng, _: True,
    "min_tokens": lambda rng, _: rng.randint(1, 8),
}
# With these a model would use up its room to think.
_MAY_NEVER_END = {"ignore_eos", "allowed_token_ids", "logit_bias", *NO_PENALTIES}
_SHARED_IDS = 4
_LONGEST_SCORED = 600
# In characters, of a token in prose.
_LONGEST_TOKEN = 32
BANS = "completions-bad-words"
_FOR_BANS = {"return_token_ids", "logit_bias", BANS}


class Sampling(Workload):
    name = "sampling"
    needs_one_of = TEXT_APIS
    summary = "Seeded mixes of sampling options, prompt forms and reused request ids."
    asks_for_prose = True
    uses = (*KNOBS, "n", "echo", "echo-logprobs", "prompt_logprobs", "token-ids", "prompt-lists")
    adapts_to = ("return_token_ids", BANS)

    def session(self, rng: Random) -> Session:
        draw = rng.random()
        if draw > 0.94 and self.profile.features >= _FOR_BANS:
            yield from _bans(rng)
            return
        if 0.79 < draw <= 0.94 and "echo-logprobs" in self.profile.features:
            body = self._scoring(rng, is_aimed=draw > 0.82)
            yield Request(COMPLETIONS, body, verify=partial(_ignored, body))
            return
        # Another user may have this id in flight, which a server is free to refuse.
        shared = draw < 0.05
        headers = fields.request_id(rng) if draw < 0.25 else {}
        if shared:
            headers = {"X-Request-Id": f"chaos-shared-{rng.randrange(_SHARED_IDS)}"}
        for _ in range(rng.randint(2, 3) if headers else 1):
            path = fields.text_api(rng, self.profile)
            body = self._body(rng, path)
            if (yield Request(path, body, headers, shared, partial(_ignored, body))) is None:
                return

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify:
        spelled = earlier[0] if earlier else None
        if (
            spelled
            and spelled.answer
            and request.body.get("bad_words") == [spelled.request.body.get("prompt")]
        ):
            return partial(_says_bad_word, spelled.answer.choices[0].prompt_ids)
        return partial(_ignored, request.body)

    def did_its_job(self, answer: Answer) -> bool:
        return any(choice.text or choice.reasoning or choice.tokens for choice in answer.choices)

    def _body(self, rng: Random, path: str) -> Json:
        profile, features = self.profile, self.profile.features
        body = {
            **fields.asking(path, prompts.prompt(rng, profile)),
            "max_tokens": prompts.answer_length(rng, profile, may_think=path != COMPLETIONS),
            **fields.delivery(rng, 0.6),
            **fields.randomness(rng, profile, several=0.25),
            **fields.logprobs(rng, profile, path, share=0.6),
        }
        if rng.random() < 0.2 and "logprobs" in features:
            body.pop("n", None)
            return body | self._ranked(rng, path)
        body |= {
            k: draw(rng, profile)
            for k, draw in KNOBS.items()
            if k in features and rng.random() < 0.15
        }
        if body.keys() & _MAY_NEVER_END:
            body["max_tokens"] = min(body["max_tokens"], max(prompts.ANSWER_LENGTHS))
        if "min_tokens" in body:
            body["min_tokens"] = min(body["min_tokens"], body["max_tokens"])
        if rng.random() < 0.3:
            stops = rng.sample(_STOPS, rng.randint(1, 4))
            body["stop"] = stops if len(stops) > 1 else stops[0]
        if body.get("stream") and rng.random() < 0.15:
            body["stream_options"]["continuous_usage_stats"] = True
        if "prompt_logprobs" in features and not body.get("stream") and rng.random() < 0.25:
            body["prompt_logprobs"] = prompts.top_logprobs(rng, profile)
        # An echo with logprobs scores the prompt too.
        can_echo = ("echo-logprobs" if "logprobs" in body else "echo") in features
        if path == COMPLETIONS and can_echo and rng.random() < 0.25:
            body["echo"] = True
        elif "return_token_ids" in features and rng.random() < 0.7:
            body["return_token_ids"] = True
        return body | {"prompt": self._prompt(rng)} if path == COMPLETIONS else body

    def _scoring(self, rng: Random, is_aimed: bool) -> Json:
        """As an evaluation scores a text: aimed at the scheduler's edges, or else of any size."""
        profile = self.profile
        longest = max(1, min(_LONGEST_SCORED, profile.context_length // 4))
        # A prompt of one token is scheduled like a decode.
        edges = 1, rng.randint(1, min(24, longest)), rng.randint(longest * 3 // 4 or 1, longest)
        size = rng.choice(edges) if is_aimed else rng.randint(1, longest)
        has_ids = "token-ids" in profile.features
        body = {
            "prompt": token_ids(rng, profile, size) if has_ids else prompts.filler(rng, size),
            "echo": True,
            "logprobs": min(rng.choice((0, 1)), profile.max_logprobs),
            "max_tokens": 1,
            **fields.delivery(rng),
        }
        if "n" in profile.features and rng.random() < 0.5:
            # Of many, some are still in prefill while others decode.
            choices = rng.randint(4, 8) if is_aimed else rng.randint(2, 3)
            body |= {"n": choices, "temperature": 1, "max_tokens": 6}
        return body

    def _ranked(self, rng: Random, path: str) -> Json:
        """With these alone, each token's own logprobs show whether it may be chosen."""
        profile = self.profile
        body = fields.no_penalties(profile) | api_at(path).logprobs(min(5, profile.max_logprobs))
        if "top_k" in profile.features and rng.random() < 0.3:
            return body | {"temperature": 1, "top_k": rng.randint(1, 3)}
        return body | {"temperature": 0}

    def _prompt(self, rng: Random) -> object:
        features = self.profile.features
        as_ids = "token-ids" in features and rng.random() < 0.3
        count = rng.randint(2, 3) if "prompt-lists" in features and rng.random() < 0.2 else 1
        each: list[Any] = [
            token_ids(rng, self.profile, rng.randint(1, 24))
            if as_ids
            else prompts.prompt(rng, self.profile)
            for _ in range(count)
        ]
        return each if count > 1 else each[0]


def _bans(rng: Random) -> Session:
    """Forbids what the model would surely say otherwise, which a random ban hardly ever does."""
    word = rng.choice(prompts.WORDS)
    body = {"max_tokens": 8, "temperature": 0, "return_token_ids": True}
    # This is how vLLM spells a bad word. It allows the same text in other tokens.
    alone = body | {"prompt": word, "add_special_tokens": False}
    answer = yield Request(COMPLETIONS, alone)
    if not (answer and answer.choices and (first := answer.choices[0]).token_ids):
        return
    yield Request(COMPLETIONS, alone | {"logit_bias": {str(first.token_ids[0]): BAN}})
    tempted = {"bad_words": [word], "logit_bias": {str(one): 100 for one in first.prompt_ids}}
    yield Request(COMPLETIONS, alone | tempted, verify=partial(_says_bad_word, first.prompt_ids))


def _says_bad_word(word: list[int], answer: Answer) -> Iterator[Violation]:
    for ids in (choice.token_ids for choice in answer.choices):
        if word and any(ids[at : at + len(word)] == word for at in range(len(ids))):
            yield Violation("sampling", "bad-word", f"The tokens {ids} hold the bad word {word}.")


def _ignored(body: Json, answer: Answer) -> Iterator[Violation]:
    """Options whose effect is the same with any model."""
    stop, prompt = body.get("stop", []), body.get("prompt", "")
    stops = [stop] if isinstance(stop, str) else stop
    may_hold_a_stop = body.keys() & {"echo", "min_tokens", "include_stop_str_in_output"}
    echoed = [prompt] if isinstance(prompt, str) else prompt
    for index, choice in enumerate(answer.choices):
        for stop in () if may_hold_a_stop else stops:
            # Some reasoning parsers spell the text anew from its tokens, with the stop in it, and
            # join its parts with line breaks.
            is_ignored = stop in choice.text[:-_LONGEST_TOKEN]
            if (is_ignored and not stop.isspace()) if choice.reasoning else stop in choice.text:
                how = "goes on long after" if is_ignored else "goes past"
                evidence = f"The text {how} the stop {stop!r}: {choice.text[:300]!r}"
                yield Violation("sampling", "stop-ignored", evidence)
                break
        echoes_text = body.get("echo") and isinstance(echoed[0], str)
        if echoes_text and not choice.text.startswith(echoed[index // body.get("n", 1)]):
            evidence = f"Choice {index} does not start with its prompt: {choice.text[:300]!r}"
            yield Violation("sampling", "echo-differs", evidence)
    ended = all(choice.finish_reason in ("stop", "length") for choice in answer.choices)
    least = body.get("min_tokens", 0) * len(answer.choices)
    if ended and answer.usage and answer.usage.completion_tokens < least:
        evidence = f"{answer.usage.completion_tokens} tokens came where min_tokens makes {least}."
        yield Violation("sampling", "min-tokens-ignored", evidence)
