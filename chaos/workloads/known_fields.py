"""The request fields whose effect the readers know, for a server that does not describe its own."""

from chaos.core.request_fields import Holder, JsonType, RequestField
from chaos.workloads.base import CHAT, COMPLETIONS, RESPONSES


def _fields(
    kind: JsonType, names: str, holder: Holder = "", default: bool = False
) -> list[RequestField]:
    return [RequestField(name, kind, holder, default=default or None) for name in names.split()]


_EVERYWHERE = [
    *_fields("number", "temperature top_p min_p"),
    *_fields("number", "repetition_penalty presence_penalty frequency_penalty"),
    *_fields("integer", "top_k seed priority min_tokens thinking_token_budget"),
    *_fields("string", "model user cache_salt request_id stop"),
    *_fields("boolean", "stream ignore_eos include_stop_str_in_output"),
    *_fields("boolean", "skip_special_tokens spaces_between_special_tokens", default=True),
    *_fields("string", "stop", "list"),
    *_fields("integer", "stop_token_ids", "list"),
    *_fields("number", "logit_bias", "map"),
    *_fields("object", "structured_outputs"),
]
_WITH_CHOICES = [
    *_EVERYWHERE,
    *_fields("integer", "n max_tokens truncate_prompt_tokens prompt_logprobs stream_interval"),
    *_fields("number", "length_penalty"),
    *_fields("boolean", "echo use_beam_search return_token_ids return_tokens_as_token_ids"),
    *_fields("boolean", "stream_options.include_usage stream_options.continuous_usage_stats"),
    *_fields("integer", "allowed_token_ids logprob_token_ids", "list"),
    *_fields("string", "bad_words", "list"),
    *_fields("object", "response_format repetition_detection"),
]
KNOWN_FIELDS = {
    CHAT: [
        *_WITH_CHOICES,
        *_fields("integer", "max_completion_tokens top_logprobs"),
        *_fields("boolean", "logprobs continue_final_message add_special_tokens"),
        *_fields("boolean", "add_generation_prompt include_reasoning", default=True),
        *_fields("boolean", "parallel_tool_calls", default=True),
        *_fields("string", "reasoning_effort tool_choice"),
        *_fields("object", "messages tools", "list"),
    ],
    COMPLETIONS: [
        *_WITH_CHOICES,
        *_fields("integer", "logprobs"),
        *_fields("boolean", "add_special_tokens", default=True),
        *_fields("string", "prompt suffix"),
        *_fields("string", "prompt", "list"),
        *_fields("integer", "prompt", "list"),
    ],
    RESPONSES: [
        *_EVERYWHERE,
        *_fields("integer", "max_output_tokens max_tool_calls top_logprobs"),
        *_fields("string", "input instructions previous_response_id tool_choice"),
        *_fields("string", "include", "list"),
        *_fields("object", "input tools", "list"),
        *_fields("object", "text reasoning"),
    ],
}
KNOWN_NAMES = frozenset(f.name.partition(".")[0] for some in KNOWN_FIELDS.values() for f in some)
