"""What a record of the user's file asks for."""

import json
from typing import Any, NamedTuple

from chaos.protocol import Api, all_apis, api_at
from chaos.protocol.request import mapping, sequence
from chaos.util.errors import did_you_mean
from chaos.workloads.fields import Json

PROMPT_KEYS = ("prompt", "text", "question", "instruction")
# What the prompt is about, as in Alpaca, and in Dolly and SQuAD.
_MATERIAL_KEYS = ("input", "context")
_REQUEST_FIELDS = {"model", "max_tokens", "stream", "temperature", "n", "stop", "logprobs", "echo"}
_CONVERSATION_KEYS = ("conversations", "conversation")
_USERS = ("human", "user")
_SPEAKERS = (*_USERS, "system", "gpt", "assistant", "chatgpt", "bing", "bard", "model")
_SPEAKERS_FOR_TOOLS = ("tool", "function", "function_call", "function_response", "observation")
_PICTURES = ("image_url", "input_image", "image")
_VERSIONS = ("", "/v1", "/v2")


class Record(NamedTuple):
    """Either a user's turns, or a whole request."""

    turns: list[str] = []
    system: str = ""
    # Several, where the body does not tell which endpoint it is for. The likeliest is first.
    paths: tuple[str, ...] = ()
    body: Json = {}


def understand(value: Any) -> Record | None:
    """None for a conversation in which the user says nothing. Raises ValueError."""
    if isinstance(value, str):
        value = {"prompt": value}
    if not isinstance(value, dict):
        raise ValueError("A record must be a string or an object.")
    if "body" in value:
        return _batch_entry(value)
    if str(url := value.get("url")).startswith("/") and any(
        url in _spellings(api) for api in _apis()
    ):
        return _batch_entry({"url": url, "body": {k: v for k, v in value.items() if k != "url"}})
    system = value["system"] if isinstance(value.get("system"), str) else ""
    if key := _conversation_key(value):
        return _conversation(key, value[key], system)
    if key := _prompt_key(value):
        if not isinstance(value[key], str) or not value[key].strip():
            raise ValueError(f'"{key}" must be text, and not empty.')
        material = [_as_text(value[name]) for name in _MATERIAL_KEYS if value.get(name)]
        return Record(["\n\n".join([value[key], *material])], system)
    return _whole_request(value)


def from_row(row: dict[str, str]) -> Json:
    """A table holds prompts. Its other columns, such as `model`, only describe them."""
    key = next((key for key in PROMPT_KEYS if row.get(key)), min(row.keys() & PROMPT_KEYS))
    return {name: row[name] for name in (key, *_MATERIAL_KEYS, "system") if name in row}


def _as_text(value: object) -> str:
    texts = value if isinstance(value, list) else [value]
    return "\n".join(t if isinstance(t, str) else json.dumps(t, ensure_ascii=False) for t in texts)


def _conversation_key(value: Json) -> str | None:
    prompt = value.get("prompt")
    # Training sets keep messages under "prompt", where no API takes them.
    holds_messages = isinstance(prompt, list) and any(isinstance(each, dict) for each in prompt)
    fallback = "prompt" if holds_messages and "messages" not in value else None
    return next((key for key in _CONVERSATION_KEYS if key in value), fallback)


def _prompt_key(value: Json) -> str | None:
    """None for a whole request, since "prompt" and "text" are fields of the APIs too."""
    key = next((key for key in PROMPT_KEYS if key in value), None)
    if key is None or "messages" in value or isinstance(value[key], list):
        return None
    if key == "prompt" and value.keys() & _REQUEST_FIELDS:
        return None
    # A reranker takes an instruction too.
    if key == "instruction" and any(api.fit(value) for api in _apis() if api.prompt_fields[1:]):
        return None
    return None if key == "text" and isinstance(value[key], dict) and "input" in value else key


def _apis() -> list[Api]:
    """Those that only answer. Those that generate text come first."""
    apis = [api for api in all_apis() if api.prompt_fields]
    return sorted(apis, key=lambda api: not api.budget_fields)


def _whole_request(body: Json) -> Record:
    # A data set may repeat its messages under another endpoint's key.
    repeats = ("prompt", "input") if "messages" in body else ("input",) * ("prompt" in body)
    telling = {key: value for key, value in body.items() if key not in repeats}
    fits = {api: api.fit(telling) for api in _apis()}
    if not (best := max(fits.values())):
        fields = [" with ".join(api.prompt_fields) for api in fits]
        known = ", ".join(dict.fromkeys([*PROMPT_KEYS, *fields, "body", *_CONVERSATION_KEYS]))
        raise ValueError(f"The record has none of the keys {known}.")
    apis = [api for api, fit in fits.items() if fit == best]
    _check_body(apis[0], body)
    return Record(paths=tuple(api.path for api in apis), body=body)


def _check_body(api: Api, body: Json) -> None:
    """A server's 400 for a mistake in the file would be held against the server."""
    for key in body.keys() & api.prompt_fields:
        part = body[key]
        if not part or not isinstance(part, list if key == "messages" else list | str | dict):
            form = "a list" if key == "messages" else "text or a list"
            raise ValueError(f'"{key}" must be {form}, and not empty.')
        if key == "messages" and not all(isinstance(m, dict) and m.get("role") for m in part):
            raise ValueError('Each of "messages" must be an object with a "role".')
    if body.get("previous_response_id"):
        raise ValueError('"previous_response_id" names a Response that the server will not have.')
    if api.needs_budget and not api.budget(body):
        raise ValueError(f'A request for {api.path} needs "{api.budget_fields[-1]}".')


def _spellings(api: Api) -> list[str]:
    """vLLM serves some under several versions."""
    return [api.path] if api.path.startswith("/v1/") else [v + api.path for v in _VERSIONS]


def _batch_entry(entry: Json) -> Record:
    url = entry.get("url")
    api = api_at(url if isinstance(url, str) else "")
    if not (api.path and api.prompt_fields and url in _spellings(api)):
        raise ValueError(f'"url" must be one of {", ".join(api.path for api in _apis())}.')
    if entry.get("method", "POST") != "POST" or not isinstance(entry["body"], dict):
        raise ValueError('A batch entry needs the method "POST" and an object as its "body".')
    return Record(paths=(entry["url"],), body=entry["body"])


def _conversation(key: str, messages: Any, system: str) -> Record | None:
    if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise ValueError(f'"{key}" must be a list of objects.')
    said = [(m.get("from", m.get("role")), m.get("value", m.get("content"))) for m in messages]
    if not all(isinstance(who, str) and isinstance(text, str) for who, text in said):
        raise ValueError(f'Each message of "{key}" needs text in "from" and "value".')
    said = [(who.strip().lower(), text) for who, text in said]
    for who, _ in said:
        if who not in _SPEAKERS + _SPEAKERS_FOR_TOOLS:
            raise ValueError(f"The speaker {who[:40]!r} is unknown. {did_you_mean(who, _SPEAKERS)}")
    turns = [text for who, text in said if who in _USERS and text.strip()]
    system = "\n".join(text for who, text in said if who == "system") or system
    return Record(turns, system) if turns else None


def has_picture(body: Json) -> bool:
    messages = sequence(body.get("messages") or body.get("input"))
    parts = (part for message in messages for part in sequence(mapping(message).get("content")))
    return any(mapping(part).get("type") in _PICTURES for part in parts)


def is_constrained(body: Json) -> bool:
    forms = (
        body.get("response_format"),
        *(mapping(body.get(key)).get("format") for key in ("text", "output_config")),
    )
    return any(isinstance(form, dict) and form.get("type") != "text" for form in forms) or any(
        value and (key in ("tools", "structured_outputs") or key.startswith("guided_"))
        for key, value in body.items()
    )
