"""vLLM's configuration and sampling parameters, in the stand-in's terms."""

from __future__ import annotations

import json
import re
from typing import Any

from ..model import Model
from ..request import Grammar, Request
from ..vocabulary import Vocabulary

# With n > 1, vLLM puts the choice's index before the request id, and adds it to any seed.
_CHOICE = re.compile(r"([0-9]{1,9})_")
_UNSEEDED = 1 << 40


def model_for(model_config: Any, tokenizer: Any, *, reasons: bool) -> Model:
    size = model_config.get_vocab_size()
    if tokenizer is None:
        return Model(Vocabulary.of_bytes(size), None, reasons=False)
    vocabulary = Vocabulary.from_names(tokenizer.get_vocab(), size, set(tokenizer.all_special_ids))
    return Model(vocabulary, tokenizer.eos_token_id, reasons=reasons)


def request_for(request_id: str, params: Any, prompt_length: int) -> Request:
    choice = _CHOICE.match(request_id)
    unseeded = _UNSEEDED + (int(choice[1]) if choice else 0)
    return Request(
        prompt_length=prompt_length,
        seed=unseeded if params.seed is None else params.seed,
        temperature=params.temperature,
        top_k=params.top_k,
        top_p=params.top_p,
        min_p=params.min_p,
        min_tokens=params.min_tokens,
        stop_tokens=frozenset(params.all_stop_token_ids),
        allowed_tokens=frozenset(params.allowed_token_ids or ()),
        logit_bias=params.logit_bias or {},
        bad_words=params.bad_words_token_ids or (),
        grammar=_grammar(params.structured_outputs),
    )


def _grammar(structured: Any) -> Grammar | None:
    if structured is None:
        return None
    if structured.json_object:
        return Grammar(schema={"properties": {"answer": {}, "count": {"type": "integer"}}})
    return Grammar(_parsed(structured.json), _parsed(structured.structural_tag))


def _parsed(document: object) -> object:
    try:
        return json.loads(document) if isinstance(document, str) else document
    except (ValueError, RecursionError):
        return None
