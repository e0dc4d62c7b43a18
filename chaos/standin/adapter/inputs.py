"""vLLM's configuration and sampling parameters, in the stand-in's terms."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from .. import mistral
from ..families import PARSER_VARIABLE
from ..model import Model
from ..request import Grammar, SamplingRequest
from ..script import Markup
from ..vocabulary import Vocabulary
from .tags import tag_maker

# With n > 1, vLLM puts the choice's index before the request id, and adds it to any seed.
_CHOICE = re.compile(r"([0-9]{1,9})_")
_UNSEEDED = 1 << 40


class Params:
    """Sampling parameters under today's names, with those that a release lacks left unset."""

    def __init__(self, params: Any) -> None:
        self._params = params
        self.num_logprobs = getattr(params, "num_logprobs", params.logprobs)
        self.logprob_token_ids = getattr(params, "logprob_token_ids", None)
        self.prompt_logprob_token_ids = getattr(params, "prompt_logprob_token_ids", None)
        self.prompt_logprob_start = getattr(params, "prompt_logprob_start", None)
        guided_decoding = getattr(params, "guided_decoding", None)
        self.structured_outputs = getattr(params, "structured_outputs", guided_decoding)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._params, name)


def model_for(model_config: Any, tokenizer: Any, *, reasons: bool) -> Model:
    size = model_config.get_vocab_size()
    if tokenizer is None:
        return Model(Vocabulary.of_bytes(size), None, Markup())
    vocabulary, parser = _vocabulary(tokenizer, size), os.environ.get(PARSER_VARIABLE, "")
    think = mistral.THINK if b"[THINK]" in vocabulary.markers else ("<think>", "</think>")
    is_mistral = parser == "mistral" and b"[ARGS]" in vocabulary.markers
    markup = Markup(
        think if reasons else None, mistral.tag_for if is_mistral else tag_maker(parser)
    )
    return Model(vocabulary, tokenizer.eos_token_id, markup)


def _vocabulary(tokenizer: Any, size: int) -> Vocabulary:
    names, special = tokenizer.get_vocab(), set(tokenizer.all_special_ids)
    if not getattr(tokenizer, "is_tekken", False):
        return Vocabulary.from_names(names, size, special)
    # Its names are decoded text, in which all parts of characters look alike.
    spellings = {token: name.encode() for name, token in names.items() if token in special}
    ordinary = set(range(tokenizer.vocab_size)) - special
    spellings |= {token: tokenizer.tokenizer.id_to_byte_piece(token) for token in ordinary}
    return Vocabulary(spellings, size, special)


def request_for(request_id: str, params: Any, prompt_length: int) -> SamplingRequest:
    choice = _CHOICE.match(request_id)
    unseeded = _UNSEEDED + (int(choice[1]) if choice else 0)
    return SamplingRequest(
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
    text = structured.grammar or ""
    return Grammar(_parsed(structured.json), _parsed(structured.structural_tag), text)


def _parsed(document: object) -> object:
    try:
        return json.loads(document) if isinstance(document, str) else document
    except (ValueError, RecursionError):
        return None
