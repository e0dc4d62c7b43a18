"""A small vocabulary and a decoding loop, standing where vLLM would."""

from array import array

from chaos.standin.model import Model, ModelAnswer
from chaos.standin.prose import WORDS
from chaos.standin.request import SamplingRequest
from chaos.standin.script import Markup
from chaos.standin.vocabulary import Vocabulary

END = 256
_SPELLINGS = [bytes([byte]) for byte in range(256)] + [b"<|im_end|>"]
_SPELLINGS += [f" {word}".encode() for word in WORDS]
VOCABULARY = Vocabulary(dict(enumerate(_SPELLINGS)), len(_SPELLINGS), {END})
MODEL = Model(VOCABULARY, END, Markup())


def turn(text):
    return f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"


def mask_of(tokens):
    return sum(1 << token for token in set(tokens)).to_bytes(VOCABULARY.size // 8 + 1, "little")


def generate(prompt, *, limit=400, grammatical=None, **sampling):
    """Output tokens, END included. `grammatical` maps the output so far to the tokens allowed."""
    context = array("i", list(prompt.encode()))
    start = len(context)
    answer = ModelAnswer(MODEL, SamplingRequest(start, stop_tokens=frozenset({END}), **sampling))
    for _ in range(limit):
        mask = mask_of(grammatical(context[start:].tolist())) if grammatical else None
        context.append(answer.next_token(context, mask)[0])
        if context[-1] == END:
            break
    return context[start:].tolist()


def text_of(tokens):
    return VOCABULARY.spell(token for token in tokens if token != END).decode()
