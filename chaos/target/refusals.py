"""Tells a server that lacks a feature from one that is broken, by what its refusal says."""

import re

from chaos.protocol import ServerError

# The path is not served, or a gateway does not pass it on.
_NOT_SERVED = (403, 404, 405, 501)
# vLLM turns any TypeError or ValueError into a 400, and some of Python's say "unsupported".
_CRASH = re.compile(
    r"NoneType|has no attribute|unsupported operand|not supported between instances"
    r"|object (is not|does not support|has no|cannot be)|(positional|keyword) argument"
    r"|values to unpack|unsupported format string|can only concatenate|Traceback \(most"
    # PyTorch's and CUDA's, where the build is at fault and not the request
    r"|not implemented for '|CUDA error|[Uu]nsupported (dtype|ScalarType)"
)
# These come with the status of a path that is not served, though it is.
_WRONG_KEY = re.compile(
    r"(invalid|incorrect|expired|revoked|missing) (\w+ ){0,2}(key|credential|token)"
    r"|(key|credential|token)s? (\w+ ){0,2}(invalid|expired|revoked)",
    re.IGNORECASE,
)
_MODEL_GONE = re.compile(r"\bmodel\b.{0,200}does not exist", re.IGNORECASE)
_UNSUPPORTED = re.compile(
    # vLLM's own words, and those of other servers and gateways
    r"unsupported|(not|n't) (\w+ ){0,2}(support|allow|permit|enable|implement|available|compatible)"
    r"|only (\S+ ){0,8}support|support\w* only|incompatible|disabled|requires --|no compatible"
    r"|(unknown|unrecognized) (request )?(field|param|arg|\w+ type)|chat.template is not set"
    # Limits that a flag sets
    r"|max(imum)? allowed|maximum (context|model) length|max_model_len"
    r"|must be (less|at most|between|<=)"
    # A value that the schema of an older release, or Mistral's tokenizer, does not have
    r"|input should be '|literal_error|extra_forbidden|is not a valid ChunkTypes"
    # Pictures
    r"|not a multimodal model|at most \d+ image|unknown (image )?model type"
    # Chat templates
    r"|no longer allowed|roles? must|(unexpected|unknown|invalid) (\w+ )?role|\bonly .*\broles?\b"
    r"|tool.call ids? (should|must)",
    re.IGNORECASE,
)
_OTHER_TASK = re.compile(r"model does not support .{1,40} API")
_OUT_OF_VOCABULARY = re.compile(r"out.of.vocab|vocab\w* size|invalid token", re.IGNORECASE)


def says_unsupported(error: ServerError | None) -> bool:
    """Any other refusal of a valid request is a defect."""
    if error is None or _CRASH.search(error.message):
        return False
    if error.code in _NOT_SERVED:
        return not (_WRONG_KEY.search(error.message) or _MODEL_GONE.search(error.message))
    return error.code in (400, 413, 422) and bool(_UNSUPPORTED.search(error.message))


def says_not_served(error: ServerError | None) -> bool:
    """Older releases have every path, and refuse those of another kind of model."""
    return bool(error and (error.code in (404, 405) or _OTHER_TASK.search(error.message)))


def says_out_of_vocabulary(error: ServerError | None) -> bool:
    return bool(error and error.code in (400, 422) and _OUT_OF_VOCABULARY.search(error.message))
