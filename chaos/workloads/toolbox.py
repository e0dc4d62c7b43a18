"""Tools to offer, and the messages that answer calls to them."""

import json
from collections.abc import Sequence
from random import Random

from chaos.protocol import Choice, ToolCall
from chaos.wire import Profile
from chaos.workloads import prompts
from chaos.workloads.budget import ROOMY_CONTEXT
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker
from chaos.workloads.schemas import closed, one_of, random_object

CALL_TOKENS = 256
_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}


def function(name: str, description: str, parameters: Json) -> Json:
    return {"name": name, "description": description, "parameters": parameters}


CLOCK = function("get_time", "Tell the time.", closed())
WEATHER = function("get_weather", "Get the weather.", closed(city=_TEXT, unit=one_of("C", "F")))
ADD = function("add_numbers", "Add two numbers.", closed(a=_NUMBER, b={"type": "integer"}))
# The longest of the fixed tools.
TRIP = function(
    "book_trip",
    "Book a trip.",
    closed(
        who=closed(name=_TEXT, adult={"type": "boolean"}), via={"type": "array", "items": _TEXT}
    ),
)


def some_functions(rng: Random, profile: Profile, marker: str) -> list[Json]:
    if profile.context_length < 2 * ROOMY_CONTEXT:
        return [rng.choice((CLOCK, WEATHER, ADD, TRIP))]
    note = function("save_note", "Save a note.", closed(reference=one_of(marker), text=_TEXT))
    form = function("fill_form", "Fill in a form.", random_object(rng))
    return rng.sample((CLOCK, WEATHER, ADD, TRIP, note, form), rng.randint(1, 3))


def task(rng: Random, functions: Sequence[Json], marker: str) -> str:
    names = " and ".join(each["name"] for each in rng.sample(functions, min(2, len(functions))))
    topic = rng.choice((*prompts.WORDS[:16], *prompts.NON_ASCII))
    return f"Reference {marker}. Call {names} now. Make up any details; the topic is {topic}."


def tool_mode(rng: Random, profile: Profile, api: str = "") -> tuple[str, bool]:
    """`auto`, `required`, `named` or `none`, and whether the tools may be strict."""
    forced = [mode for mode in ("required", "named") if f"{api}{mode}-tool" in profile.features]
    mode = rng.choice(["auto"] * 5 + forced * 2 + ["none"])
    # Where no grammar backs `strict` under `auto`, a broken call is the model's doing.
    needed = "strict-auto" if mode == "auto" else "strict"
    return mode, needed in profile.features and rng.random() < 0.4


def for_chat(functions: Sequence[Json], mode: str = "auto", strict: bool = False) -> Json:
    named = {"type": "function", "function": {"name": functions[0]["name"]}}
    strictness = {"strict": True} if strict else {}
    return {
        "tools": [{"type": "function", "function": each | strictness} for each in functions],
        "tool_choice": named if mode == "named" else mode,
    }


def for_responses(functions: Sequence[Json], mode: str = "auto", strict: bool = False) -> Json:
    named = {"type": "function", "name": functions[0]["name"]}
    return {
        "tools": [{"type": "function", "strict": strict, **each} for each in functions],
        "tool_choice": named if mode == "named" else mode,
    }


def calls_to_answer(profile: Profile, choice: Choice, functions: Sequence[Json]) -> list[ToolCall]:
    """The calls that a server will take back. It refuses a history with a broken one."""
    names = {each["name"] for each in functions}
    calls = [c for c in choice.tool_calls if c.id and c.name in names and _is_object(c.arguments)]
    return calls[: 8 if "parallel-results" in profile.features else 1]


def result(rng: Random) -> str:
    outcome = rng.choice((prompts.words(rng, 4), rng.choice(prompts.NON_ASCII)))
    return json.dumps({"result": outcome, "receipt": new_marker(rng)}, ensure_ascii=False)


def chat_exchange(calls: Sequence[ToolCall], rng: Random) -> list[Json]:
    made = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in calls
    ]
    results = [{"role": "tool", "tool_call_id": c.id, "content": result(rng)} for c in calls]
    return [{"role": "assistant", "content": "", "tool_calls": made}, *results]


def responses_exchange(calls: Sequence[ToolCall], rng: Random) -> list[Json]:
    made = [
        {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
        for c in calls
    ]
    return made + [
        {"type": "function_call_output", "call_id": c.id, "output": result(rng)} for c in calls
    ]


def can_be_sent_back(text: str) -> bool:
    """Templates may refuse a message that is empty or holds their own markup."""
    return bool(text.strip()) and "<|" not in text


def _is_object(arguments: str) -> bool:
    try:
        value = json.loads(arguments)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and can_be_sent_back(arguments)
