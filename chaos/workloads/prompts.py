"""Prompts of varied length and script, made without a tokenizer."""

from random import Random
from typing import Any, NamedTuple

from chaos.wire import Profile
from chaos.workloads.budget import answer_budget
from chaos.workloads.markers import new_marker

_VOCABULARY = (
    "river stone lantern orchard engine winter harbour signal meadow copper window thunder "
    "garden ladder compass bridge candle valley market feather island mirror railway forest "
    "kitchen planet letter doctor summer bottle school silver animal travel number season "
)
WORDS = _VOCABULARY.split()
NON_ASCII = (
    "naïve café",
    "Größe",
    "привет мир",
    "你好世界",
    "こんにちは",
    "مرحبا",
    "🙂🚀",
    "a\u2028b",
)
_TASKS = (
    "Write a short story about {}.",
    "Explain {} to a child.",
    "List some facts about {}.",
    "Translate into French: {}.",
    "Write a poem about {}.",
)
# One token each in any tokenizer, so that a prompt's length is known.
_SHORT_WORDS = ("the", "and", "of", "to", "in", "is", "it", "on", "as", "at", "by", "we", "or")
# A marker, a task and a chat template, in tokens, with room to spare.
_OVERHEAD = 160
ANSWER_LENGTHS = (8, 24, 48, 96, 160)


def words(rng: Random, count: int) -> str:
    return " ".join(rng.choices(WORDS, k=count))


def filler(rng: Random, tokens: int) -> str:
    return " ".join(rng.choices(_SHORT_WORDS, k=tokens))


def repeat_order(rng: Random, word: str) -> str:
    return f"Repeat this word {rng.randint(2, 4)} times: {word}"


class Task(NamedTuple):
    text: str
    # Empty unless the task is to repeat a word.
    word_to_repeat: str = ""

    @property
    def text_to_continue(self) -> str:
        """A base model takes no orders, but it goes on with a list that has been begun."""
        return f"{self.text}\n1. {self.word_to_repeat}\n2." if self.word_to_repeat else self.text


def prompt(rng: Random, profile: Profile) -> str:
    return task(rng, profile).text


def task(rng: Random, profile: Profile) -> Task:
    """Mostly short, sometimes long, and never more than half of the context."""
    # An answer that holds a marker shows it if it reaches the wrong client.
    if rng.random() < 0.2:
        marker = new_marker(rng)
        return Task(repeat_order(rng, marker), marker)
    room = max(1, (profile.context_length // 2 - _OVERHEAD) // 2)
    topic = words(rng, min(room, 2 + int(rng.expovariate(1 / 25))))
    if rng.random() < 0.25:
        topic += " " + rng.choice(NON_ASCII)
    return Task(f"Reference {new_marker(rng)}. {rng.choice(_TASKS).format(topic)}")


def user_says(text: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text}]


def answer_length(rng: Random, profile: Profile, may_think: bool = True) -> int:
    """The shortest gets no room to think, so that some answers are cut off in their reasoning."""
    tokens = min(rng.choice(ANSWER_LENGTHS), max(1, profile.context_length // 4))
    # Reasoning that no parser takes out is text, which serves as well as any.
    needs_room = may_think and "reasoning" in profile.features and tokens > ANSWER_LENGTHS[0]
    return answer_budget(profile, tokens) if needs_room else tokens


def top_logprobs(rng: Random, profile: Profile) -> int:
    return min(rng.choice((0, 1, 2, 5, 5)), profile.max_logprobs)


def streamed() -> dict[str, Any]:
    """The fields of a stream that ends with its usage, which the checks count against."""
    return {"stream": True, "stream_options": {"include_usage": True}}
