"""`parser_repro.py`, which shows a parser's defect with vLLM's parser alone."""

import json
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pprint import pformat
from string import Template
from typing import Any, NamedTuple

from chaos.config.settings import Settings
from chaos.repro.case import body_of
from chaos.repro.local_paths import word_without_paths
from chaos.repro.raw_text import CHAT, RawText
from chaos.repro.vllm_host import run_python
from chaos.target.address import option_values
from chaos.target.serve_command import given_options, model_in, split_serve

NAME = "parser_repro.py"
_PLACEHOLDER = "NAME, or None"
# They are for the server, and some are valid only in a stream.
_NOT_FOR_A_PARSER = ("model", "stream", "stream_options", "return_token_ids")


class ParserScript(NamedTuple):
    source: str
    # What it printed. Empty if it could not be run, since the server was not launched.
    output: str


async def parser_script(
    raw: RawText, settings: Settings, model: str, recorded_command: Sequence[str]
) -> ParserScript | None:
    """None if it was run and did not do what the server did."""
    if raw.request.path != CHAT:
        return None
    if not (parts := split_serve(settings.command)):
        # Only by their words, since no file that a bundle names is opened.
        names = ("tool-call-parser", "reasoning-parser")
        known = {name: "".join(option_values(recorded_command, f"--{name}")) for name in names}
        options = known if any(known.values()) else dict.fromkeys(names, _PLACEHOLDER)
        return ParserScript(_source(raw, model, options), "")
    options = given_options(parts[1])
    tokenizer = options.get("tokenizer") or model_in(parts[1]) or model
    source = settings.redactor.code(_source(raw, tokenizer, options))
    output = await run_python(settings, NAME, "-", tokenizer, source=source)
    lines = output.text.splitlines()[-3:] if output else []
    with suppress(ValueError):
        whole, streamed = (json.loads(line.partition(":")[2]) for line in lines[1:])
        agrees = raw.parsed == (streamed if body_of(raw.request).get("stream") else whole)
        if agrees and whole != streamed:
            return ParserScript(source, "\n".join(lines))
    return None


def _source(raw: RawText, tokenizer: str, options: dict[str, str]) -> str:
    """Everything goes in as a Python literal, never as code."""
    body, kwargs = body_of(raw.request), {}
    with suppress(ValueError, TypeError):
        kwargs = dict(json.loads(options.get("default-chat-template-kwargs", "")))
    values: dict[str, Any] = {
        "tokenizer": word_without_paths(tokenizer),
        "tool_parser": options.get("tool-call-parser") or None,
        "reasoning_parser": options.get("reasoning-parser") or None,
        "template_kwargs": kwargs | (body.get("chat_template_kwargs") or {}),
        "request": {name: value for name, value in body.items() if name not in _NOT_FOR_A_PARSER},
        "prompt": raw.end_of_prompt,
        "chunks": raw.chunks,
    }
    literals = {
        name: pformat(value, width=100, compact=True, sort_dicts=False)
        if isinstance(value, dict | list)
        else repr(value)
        for name, value in values.items()
    }
    mode = options.get("tokenizer-mode")
    template = Template(files(__package__).joinpath(f"{NAME}.txt").read_text(encoding="utf-8"))
    return template.substitute(literals, tokenizer_mode=f", tokenizer_mode={mode!r}" * bool(mode))
