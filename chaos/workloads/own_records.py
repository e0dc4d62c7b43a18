"""What a record of the user's file asks for, and a store of them that stays on disk."""

import json
import os
import tempfile
import weakref
from array import array
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from chaos.protocol import APIS
from chaos.util.errors import UsageError, did_you_mean
from chaos.workloads.base import CHAT, COMPLETIONS, RESPONSES
from chaos.workloads.fields import Json
from chaos.workloads.own_file import BadLineError, read_records

LARGEST_FILE = 2 * 1024**3
MAX_RECORDS = 2_000_000
_BODY_KEYS = {"messages": CHAT, "prompt": COMPLETIONS, "input": RESPONSES}
# They have no Api, so their replies need only be valid JSON.
_POOLING_PATHS = ("/v1/embeddings", "/v1/score", "/v1/rerank")
_REQUEST_FIELDS = {"model", "max_tokens", "stream", "temperature", "n", "stop", "logprobs", "echo"}
_PROMPT_KEYS = ("prompt", "text", "question", "instruction")
_CONVERSATION_KEYS = ("conversations", "conversation")
_USERS = ("human", "user")
_SPEAKERS = (*_USERS, "system", "gpt", "assistant", "chatgpt", "bing", "bard", "model")
_SPEAKERS_FOR_TOOLS = ("tool", "function", "function_call", "function_response", "observation")


class Record(NamedTuple):
    """Either a user's turns, or a whole request."""

    turns: list[str] = []
    system: str = ""
    path: str = ""
    body: Json = {}


def understand(value: Any) -> Record | None:
    """None for a conversation in which the user says nothing. Raises ValueError."""
    if isinstance(value, str):
        value = {"prompt": value}
    if not isinstance(value, dict):
        raise ValueError("A record must be a string or an object.")
    if "body" in value:
        return _batch_entry(value)
    system = value["system"] if isinstance(value.get("system"), str) else ""
    if key := _conversation_key(value):
        return _conversation(key, value[key], system)
    if key := _prompt_key(value):
        if not isinstance(value[key], str) or not value[key].strip():
            raise ValueError(f'"{key}" must be text, and not empty.')
        extra = value.get("input")
        return Record([f"{value[key]}\n\n{extra}" if extra else value[key]], system)
    for key, path in _BODY_KEYS.items():
        if key in value:
            _check_body_part(key, value[key])
            return Record(path=path, body=value)
    known = ", ".join(dict.fromkeys([*_PROMPT_KEYS, *_BODY_KEYS, "body", *_CONVERSATION_KEYS]))
    raise ValueError(f"The record has none of the keys {known}.")


def _conversation_key(value: Json) -> str | None:
    prompt = value.get("prompt")
    # Training sets keep messages under "prompt", where no API takes them.
    holds_messages = isinstance(prompt, list) and any(isinstance(each, dict) for each in prompt)
    fallback = "prompt" if holds_messages and "messages" not in value else None
    return next((key for key in _CONVERSATION_KEYS if key in value), fallback)


def _prompt_key(value: Json) -> str | None:
    """None for a whole request, since "prompt" and "text" are fields of the APIs too."""
    key = next((key for key in _PROMPT_KEYS if key in value), None)
    if key is None or "messages" in value or isinstance(value[key], list):
        return None
    if key == "prompt" and value.keys() & _REQUEST_FIELDS:
        return None
    return None if key == "text" and isinstance(value[key], dict) and "input" in value else key


def _check_body_part(key: str, part: Any) -> None:
    """A server's 400 for a mistake in the file would be held against the server."""
    if not part or not isinstance(part, list if key == "messages" else list | str):
        form = "a list" if key == "messages" else "text or a list"
        raise ValueError(f'"{key}" must be {form}, and not empty.')
    if key == "messages" and not all(isinstance(m, dict) and m.get("role") for m in part):
        raise ValueError('Each of "messages" must be an object with a "role".')


def _batch_entry(entry: Json) -> Record:
    paths = [*(api.path for api in APIS if api.prompt_fields), *_POOLING_PATHS]
    if entry.get("url") not in paths:
        raise ValueError(f'"url" must be one of {", ".join(paths)}.')
    if entry.get("method", "POST") != "POST" or not isinstance(entry["body"], dict):
        raise ValueError('A batch entry needs the method "POST" and an object as its "body".')
    return Record(path=entry["url"], body=entry["body"])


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


def _is_constrained(body: Json) -> bool:
    text = body.get("text")
    forms = body.get("response_format"), text.get("format") if isinstance(text, dict) else None
    return any(isinstance(form, dict) and form.get("type") != "text" for form in forms) or any(
        value and (key in ("tools", "structured_outputs") or key.startswith("guided_"))
        for key, value in body.items()
    )


class Records:
    """A checked copy of the file's records, so that any one can be read at once."""

    def __init__(self, path: Path) -> None:
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._copy.close)
        self._ends = array("Q", [0])
        # For each path that whole requests go to, the line of the first.
        self.first_lines: dict[str, int] = {}
        self.has_constraints = False
        with path.open("rb") as file:
            for line, value in read_records(file):
                self._add(line, value)
        self._copy.flush()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> Record:
        start, end = self._ends[index], self._ends[index + 1]
        return Record(*json.loads(os.pread(self._copy.fileno(), end - start, start)))

    def _add(self, line: int, value: Any) -> None:
        try:
            record = understand(value)
            data = json.dumps(record, ensure_ascii=False, allow_nan=False).encode()
        except UnicodeError:
            raise BadLineError(line, "An escape spells half of a character.") from None
        except ValueError as error:
            raise BadLineError(line, str(error)) from None
        if record and len(self) == MAX_RECORDS:
            raise BadLineError(line, f"The file has more than {MAX_RECORDS:,} records.")
        if record:
            self.first_lines.setdefault(record.path, line)
            self.has_constraints |= _is_constrained(record.body)
            self._ends.append(self._ends[-1] + self._copy.write(data))


def records_of(file: str) -> Records:
    path = Path(file)
    try:
        status = path.stat()
        if not path.is_file():
            raise UsageError(f"{path} is not a regular file.")
        if status.st_size > LARGEST_FILE:
            raise UsageError(f"{path} is larger than the limit of 2 GiB.")
        records = _read_once(path, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except BadLineError as error:
        raise UsageError(f"{path}, {error}") from None
    if not len(records):
        raise UsageError(f"{path} holds no prompt or request.")
    return records


@lru_cache(maxsize=1)
def _read_once(path: Path, *_version: int) -> Records:
    return Records(path)
