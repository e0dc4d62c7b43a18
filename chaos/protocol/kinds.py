"""The checks on a single response. A `Violation` names one, and its detail says which rule."""

from chaos.core.findings import FindingKind

_REPORT = "Shrink the bundle to one request, and report it to vLLM with the reproducer."
_GATEWAY = f"Behind a gateway, replay against vLLM itself to see which of them is wrong. {_REPORT}"

CHECKS: dict[str, FindingKind] = {}


def _declare(
    name: str, title: str, meaning: str, advice: str = _REPORT, baseline_softens: bool = True
) -> FindingKind:
    CHECKS[name] = FindingKind(
        name, "error", title, meaning, advice, check=name, baseline_softens=baseline_softens
    )
    return CHECKS[name]


_declare(
    "sse-framing",
    "A stream was not made of whole server-sent events.",
    "Client libraries drop the broken part or fail to parse the stream.",
    _GATEWAY,
)
_declare(
    "chunk-shape",
    "A response was not JSON with the fields and types of its API.",
    "Client libraries raise an error in the middle of an answer.",
    _GATEWAY,
)
_declare(
    "stream-id",
    "The events of one response carried different ids.",
    "Output may have reached the wrong client, and clients that group by id split the answer.",
)
_declare(
    "choice-index",
    "A response lacked a requested choice, or had one too many.",
    "Clients that ask for several choices lose answers or mix them up.",
)
_declare(
    "finish-reason",
    "A choice did not end exactly once, for a known reason.",
    "Clients cannot tell a whole answer from one that was cut short.",
)
_declare(
    "done-marker",
    "A stream did not end with exactly one [DONE].",
    "Clients wait for more, or take a truncated answer for a whole one.",
    _GATEWAY,
)
_declare(
    "logprobs",
    "Logprobs were missing, impossible or out of step with the tokens.",
    "Scoring and training on them goes wrong. A NaN usually means that the model's numerics broke.",
    f"For a NaN, look at the dtype, quantization and attention backend first. {_REPORT}",
)
_declare(
    "usage",
    "Token usage was missing, did not add up or went over the request's limit.",
    "Billing and quotas that rely on it are wrong.",
)
_declare(
    "tool-calls",
    "A tool call was malformed, or was not what the request allowed.",
    "Agents cannot run the call, or run one that they never offered.",
    f"Check that --tool-call-parser and the chat template fit the model. {_REPORT}",
)
_declare(
    "responses-events",
    "The events of a Responses stream were out of order or did not add up.",
    "The OpenAI SDK raises an error, or builds another answer than the server's final one.",
)
_declare(
    "messages-events",
    "The events of an Anthropic Messages stream were out of order or incomplete.",
    "Anthropic's SDKs raise an error, or take a part of the answer for the whole.",
    _GATEWAY,
)
_declare(
    "stored-responses",
    "A stored Response was not kept, continued or cancelled as the client asked.",
    "Clients that fetch or continue a Response get another answer than the one that was made.",
)
_declare(
    "text-leak",
    "An answer held text that its own tokens do not spell.",
    "Users may see parts of a prompt, or other text that the model did not write.",
)
CONTAMINATION = _declare(
    "contamination",
    "An answer held text from another request.",
    "One user's data can reach another. The KV cache or a batch mixed up two requests.",
    "Do not release. Replay with --no-enable-prefix-caching to narrow it down, and use vLLM's "
    "private security reporting.",
    baseline_softens=False,
)
SCORES_DIFFER = _declare(
    "integrity",
    "An answer's logprobs were not those that the model gives for its prompt.",
    "Users get wrong answers with status 200. The model read a wrong or damaged part of the KV "
    "cache, which may be another user's, or decoding computed something else than prefill does.",
    "Do not release. With recall-since-idle, the model itself has changed since the run began. "
    "If only shared-prefix or warm-prefix shows, try --no-enable-prefix-caching. "
    "Otherwise turn off speculation, KV offloading and CUDA graphs in turn.",
    baseline_softens=False,
)
_declare(
    "twins",
    "The same deterministic request got two different answers.",
    "The answer depends on whether it is streamed, or on an earlier request that was aborted.",
)
_declare(
    "structured",
    "A finished answer broke its schema, regex, choice or grammar.",
    "Clients that rely on structured output get text that they cannot parse.",
    f"Check that --reasoning-parser fits the model, and try another grammar backend. {_REPORT}",
)
_declare(
    "sampling",
    "The server did not sample as the request asked.",
    "Answers are longer, shorter or other than the client asked for. A wrong token may come from "
    "another request's settings, or from a draft token that should have been rejected.",
    "A server with a logits processor of its own, or with lossy speculation, picks other tokens on "
    f"purpose: waive the finding there. {_REPORT}",
)
POOLING = _declare(
    "pooling",
    "An embedding, score or class was missing, misplaced or not a number.",
    "Clients pair results with the wrong texts, or store vectors that no search will find.",
    f"For a NaN, look at the dtype first: float16 overflows in some models. {_REPORT}",
)
RESULT_DIFFERS = _declare(
    "embeddings",
    "A text's embedding, score or class did not follow from that text alone.",
    "Users get wrong results with status 200, and an index that is built from them stays wrong.",
    "Do not release. Replay with --max-num-seqs 1, and then with --no-enable-prefix-caching, to "
    "see whether batching or the cache is at fault.",
    baseline_softens=False,
)
ADAPTER_DIFFERS = _declare(
    "lora",
    "An adapter had no effect, or a model did not answer as it did before the load.",
    "Users get answers with status 200 from other weights than they asked for, which may be "
    "another customer's.",
    "Do not release. Replay with --no-enable-prefix-caching, and then with a --max-loras that "
    "holds every adapter, to see whether the cache or the swapping of adapters is at fault. "
    "If an adapter has no effect, check that its target modules are named as in the model.",
    baseline_softens=False,
)
PICTURE_DIFFERS = _declare(
    "images",
    "A picture had no effect, or did not get the answer that it got before the load.",
    "The model saw a damaged picture or another request's, and answered with status 200.",
    "Do not release. Replay with --mm-processor-cache-gb 0, and then with "
    "--no-enable-prefix-caching, to see which cache is at fault.",
    baseline_softens=False,
)
_declare(
    "size-limit",
    "A response was too large or too deeply nested to read.",
    "The server sent far more than any request asked for, which can exhaust a client's memory.",
    _GATEWAY,
)
