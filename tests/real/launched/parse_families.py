"""Feeds what the stand-in writes to vLLM's own grammars and parsers, with no server.

Usage: python -m tests.real.launched.parse_families FOLDER ROUNDS [PARSER...]
It prints a line of JSON for each answer that comes back other than it was written.
"""

import json
import os
import sys
from array import array
from functools import cache
from itertools import islice
from pathlib import Path
from random import Random
from types import SimpleNamespace

import xgrammar
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser.parser_manager import ParserManager
from vllm.tokenizers import get_tokenizer

from chaos import protocol
from chaos.protocol import Choice, ToolCall
from chaos.protocol.written_calls import differences, written_calls
from chaos.standin.adapter.inputs import model_for
from chaos.standin.adapter.model_folder import ensure_folder
from chaos.standin.families import DEEPSEEK, FAMILIES, GPT_OSS, MISTRAL, PARSER_VARIABLE
from chaos.standin.model import ModelAnswer
from chaos.standin.request import Grammar, SamplingRequest
from chaos.workloads import comparison, schemas, toolbox

OPTIONS = {"chat_template_kwargs": {"thinking": True}}


@cache
def load(family, home):
    ensure_folder(family, home / family.name)
    mode = "mistral" if family is MISTRAL else "hf"
    tokenizer = get_tokenizer(str(home / family.name), tokenizer_mode=mode)
    if family is MISTRAL:
        return tokenizer, None
    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
    return tokenizer, xgrammar.GrammarCompiler(info, max_threads=1)


def prompt_for(family, tokenizer, body):
    more = {} if family is MISTRAL else {"add_generation_prompt": True, "return_dict": False}
    more |= {"thinking": True} if family is DEEPSEEK else {}
    return tokenizer.apply_chat_template(body["messages"], tools=body["tools"], **more)


def generate(model, prompt, grammar, seed):
    answer = ModelAnswer(model, SamplingRequest(len(prompt), seed, temperature=1, grammar=grammar))
    context = array("i", prompt)
    while context[-1] not in model.end and len(context) < len(prompt) + 600:
        context.append(answer.next_token(context, None)[0])
    return context[len(prompt) :].tolist()


def streamed(parser, request, prompt, ids, pieces, step):
    calls, content, reasoning = {}, "", ""
    for at in range(0, len(ids), step):
        text, is_last = "".join(pieces[at : at + step]), at + step >= len(ids)
        delta = parser.parse_delta(text, ids[at : at + step], request, prompt, finished=is_last)
        if delta is None:
            continue
        content, reasoning = content + (delta.content or ""), reasoning + (delta.reasoning or "")
        for piece in delta.tool_calls or ():
            call = calls.setdefault(piece.index, ["", ""])
            call[0] += piece.function.name or ""
            call[1] += piece.function.arguments or ""
    return Choice(content, reasoning, [ToolCall("", *call) for call in calls.values()])


def whole(parser, request, ids, text):
    reasoning, content, calls = parser.parse(text, request, True, ids)
    made = [ToolCall("", call.name, call.arguments) for call in calls or ()]
    return Choice(content or "", reasoning or "", made)


def detokenized(model, ids):
    """Each token's text. A character goes with its last byte."""
    texts = [
        model.vocabulary.spell(ids[: at + 1]).decode(errors="ignore") for at in range(len(ids))
    ]
    return [text[len(before) :] for before, text in zip(["", *texts], texts, strict=False)]


def problems(family, name, home, rounds):
    tokenizer, compiler = load(family, home)
    os.environ[PARSER_VARIABLE] = name
    config = SimpleNamespace(get_vocab_size=lambda: len(tokenizer))
    model = model_for(config, tokenizer, reasons=True)
    reasoning = name if name in family.reasoning_parsers else family.reasoning_parsers[0]
    kind = ParserManager.get_parser(name, reasoning, enable_auto_tools=True)
    for seed in range(rounds):
        rng = Random(seed)
        form = toolbox.function("fill_form", "", schemas.random_object(rng))
        functions = [form, rng.choice((toolbox.CLOCK, toolbox.WEATHER, toolbox.TRIP))]
        mode = ("auto", "required", "named", "auto", "none")[seed % 5]
        body = toolbox.for_chat(functions, mode, strict=bool(seed % 2))
        body["messages"] = [{"role": "user", "content": "Go."}]
        if seed % 5 == 3:  # After a result it mostly answers in text, here with an open end.
            order = f"Say: fig{rng.choice(('', '<', '[', '</'))}"
            call = ToolCall("abcdefghi", functions[0]["name"], "{}")
            body["messages"] = [
                {"role": "user", "content": order},
                *toolbox.chat_exchange([call], rng),
            ]
        request = ChatCompletionRequest(model="m", **body)
        request = kind(tokenizer, request.tools, **OPTIONS).adjust_request(request)
        bound = request.structured_outputs
        tag = bound and bound.structural_tag
        grammar = bound and Grammar(None, json.loads(tag or "null"), bound.grammar or "")
        prompt = prompt_for(family, tokenizer, body)
        ids = generate(model, prompt, grammar, seed)
        tokens = detokenized(model, ids)
        pieces, text = [*tokens[:-1], ""], "".join(tokens[:-1])
        case = {"parser": name, "mode": mode, "strict": bool(seed % 2), "text": text}
        if tag:
            matcher = xgrammar.GrammarMatcher(compiler.compile_structural_tag(tag))
            if not all(map(matcher.accept_token, ids[tokens.index("</think>") + 1 :])):
                yield case | {"problem": "breaks-grammar"}
        written = written_calls(tokens)
        if written is None and mode not in ("auto", "none"):
            yield case | {"problem": "no-call"}
        first = whole(kind(tokenizer, request.tools, **OPTIONS), request, ids, text)
        offered = {each["name"]: each["parameters"] for each in functions}
        if written and mode != "none":
            for problem, evidence in differences(written.calls, first.tool_calls, offered):
                yield case | {"problem": problem, "evidence": evidence}
        for step in (1, 5):
            parser = kind(tokenizer, request.tools, **OPTIONS)
            second = streamed(parser, request, prompt, ids, pieces, step)
            twins = protocol.Answer([first]), protocol.Answer([second])
            for problem, *both in islice(comparison.differences(*twins, parsed=True), 1):
                yield case | {"problem": problem, "step": step, "evidence": repr(both)}


if __name__ == "__main__":
    folder, count, *wanted = sys.argv[1:]
    # Harmony's vocabulary takes long to convert, so only its whole run covers it.
    for one in (family for family in FAMILIES.values() if family is not GPT_OSS):
        for parser_name in (name for name in one.tool_parsers if name in (wanted or [name])):
            for found in problems(one, parser_name, Path(folder), int(count)):
                print(json.dumps(found, ensure_ascii=False), flush=True)
