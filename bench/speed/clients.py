"""The contenders. Each writes what it needs into a folder and gives its command."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

TOKENS = 128
LOGPROBS = {"logprobs": True, "top_logprobs": 5}
BODY = {
    "model": "mock",
    "messages": [{"role": "user", "content": "Write a short story about a river and a lantern."}],
    "ignore_eos": True,
    "stream": True,
    "stream_options": {"include_usage": True},
    **LOGPROBS,
}
OURS, LOCUST, VLLM, RUST = "vllm-chaos", "plain Locust", "vllm bench serve", "vllm-rs bench serve"
# vLLM's clients stop after a number of requests. This many outlast any window.
_TOKENS_A_STREAM = 5120
_HERE = Path(__file__).parent


def _write_body(folder, tokens):
    (folder / "body.jsonl").write_text(json.dumps(BODY | {"max_tokens": tokens}))


def ours(folder, mock, streams, tokens=TOKENS, duration="1h", options=()):
    """With the log and the processes watched too."""
    _write_body(folder, tokens)
    (folder / "speed.toml").write_text('[workloads.own]\nfile = "body.jsonl"\n')
    return [
        *(sys.executable, "-m", "chaos", "soak", "speed.toml", "--url", mock.url, "--out", "run"),
        *("--pid", mock.pid, "--server-log", mock.log, "--faults", "none", "--metrics-port", 0),
        *("--users", streams, "--duration", duration, *options),
    ]


def plain_locust(folder, mock, streams, tokens=TOKENS):
    _write_body(folder, tokens)
    return [
        *(sys.executable, "-m", "locust", "-f", _HERE / "plain_locust.py", "-H", mock.url),
        *("--headless", "--only-summary", "-u", streams, "-r", streams),
    ]


def _bench_serve(*program):
    def command(folder, mock, streams, tokens=TOKENS):
        _write_tokenizer(folder / "tokenizer")
        prompts = streams * _TOKENS_A_STREAM // tokens
        return [
            *(*program, "bench", "serve", "--base-url", mock.url, "--model", "mock"),
            *("--backend", "openai-chat", "--endpoint", "/v1/chat/completions"),
            *("--tokenizer", folder / "tokenizer", "--dataset-name", "random"),
            *("--random-input-len", 10, "--random-output-len", tokens, "--ignore-eos"),
            *("--max-concurrency", streams, "--num-prompts", prompts, "--disable-tqdm"),
            *("--extra-body", json.dumps(LOGPROBS)),
        ]

    return command


def _write_tokenizer(folder):
    """vLLM's clients make prompts with one, and this one needs no download."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder.mkdir()
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(1000)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')


def installed():
    clients = {OURS: ours, LOCUST: plain_locust}
    if vllm := find_spec("vllm"):
        clients[VLLM] = _bench_serve(sys.executable, "-m", "vllm.entrypoints.cli.main")
        if (rust := Path(vllm.origin).with_name("vllm-rs")).exists():
            clients[RUST] = _bench_serve(rust)
    return clients
