"""Which tokens a request lets the sampler choose, as far as its body alone tells."""

from collections.abc import Mapping
from typing import Any

from chaos.protocol.request import mapping, sequence
from chaos.protocol.violations import Flags

# A request must state these, since the model's generation_config.json may set other defaults.
NO_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}
# OpenAI's way to forbid a token. No model's logits lie this far apart.
BAN = -100
# These leave the order of the tokens alone. Any field that is not listed may change it.
_ORDER_KEEPING = frozenset(
    {"model", "messages", "prompt", "max_tokens", "max_completion_tokens", "n", "user"}
    | {"stream", "stream_options", "stream_interval", "logprobs", "top_logprobs"}
    | {"prompt_logprobs", "return_token_ids", "cache_salt", "request_id", "chat_template_kwargs"}
    | {"temperature", "top_k", "top_p", "min_p", "seed", "ignore_eos", "stop", "stop_token_ids"}
    | {"include_stop_str_in_output", "skip_special_tokens", "add_special_tokens", *NO_PENALTIES}
)
# These change it in ways that are known. A grammar or a thinking budget may force any token.
_KNOWN = _ORDER_KEEPING | {"allowed_token_ids", "logit_bias", "bad_words", "min_tokens"}
_MILD_PENALTY = 2


def is_usual(body: Mapping[str, Any]) -> bool:
    """It has no field of unknown effect."""
    return body.keys() <= _KNOWN


def lowest_rank(body: Mapping[str, Any]) -> int:
    """A chosen token must be among so many of the likeliest. 0 where there is no such rule."""
    if not (NO_PENALTIES.items() <= body.items() and body.keys() <= _ORDER_KEEPING):
        return 0
    top_k = body.get("top_k")
    return 1 if body.get("temperature") == 0 else max(0, top_k) if type(top_k) is int else 0


def check_token_ids(flags: Flags, body: Mapping[str, Any], ids: list[int]) -> None:
    if not is_usual(body):
        return
    allowed, least = _ids(body.get("allowed_token_ids")), body.get("min_tokens")
    if allowed:
        # Where every token is masked, no token is right.
        may_mask_all = body.get("bad_words") or (least and len(allowed) < 16)
        if not may_mask_all and (token := next((t for t in ids if t not in allowed), -1)) >= 0:
            flags.add(
                "sampling", "token-not-allowed", f"Token {token} is not in allowed_token_ids."
            )
        return
    if early := _ids(body.get("stop_token_ids")).intersection(ids[: max(0, _number(least))]):
        sentence = f"The stop token {min(early)} comes before min_tokens."
        flags.add("sampling", "stop-token-too-early", sentence)
    bias = mapping(body.get("logit_bias"))
    is_mild = 1 / _MILD_PENALTY <= _float(body.get("repetition_penalty", 1)) <= _MILD_PENALTY
    # At a high temperature, or with most of a small vocabulary banned, a ban is only a bias.
    if bias and is_mild and _float(body.get("temperature")) <= 2 and len(bias) <= 16:
        token = next((t for t in ids if _float(bias.get(str(t))) <= BAN), -1)
        if token >= 0:
            flags.add("sampling", "banned-token", f"Token {token} has a logit_bias of {BAN}.")


def _ids(value: object) -> set[int]:
    """Empty unless all are integers, since vLLM takes "3" for 3."""
    ids = sequence(value)
    return set(ids) if all(type(one) is int for one in ids) else set()


def _number(value: object) -> int:
    return value if type(value) is int else 0


def _float(value: object) -> float:
    return value if isinstance(value, int | float) else 0
