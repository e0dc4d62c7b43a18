"""Sampling options that are accepted and then ignored."""

from chaos.mock.defects.registry import defect
from chaos.mock.job import Job


@defect("ignores-stop", "Text runs past a stop string.", when=lambda g: g.body.stop)
def ignores_stop(job: Job) -> None:
    for choice in job.generation.choices:
        choice.stops = []


@defect("ignores-min-tokens", "An answer ends before min_tokens.", when=lambda g: g.body.min_tokens)
def ignores_min_tokens(job: Job) -> None:
    job.generation.body.min_tokens = 0
    for choice in job.generation.choices:
        choice.answer.text = ""


@defect(
    "wrong-echo",
    "An echo lacks the prompt's first word.",
    when=lambda g: g.api == "completions" and g.body.echo,
)
def wrong_echo(job: Job) -> None:
    for prompt in job.generation.prompts:
        prompt.names[0] = "..."


@defect(
    "prompt-tokens-differ",
    "A stream's usage counts one prompt token too many.",
    when=lambda g: g.stream and not g.body.echo,
)
def prompt_tokens_differ(job: Job) -> None:
    job.generation.prompt_tokens += 1


@defect(
    "ignores-allowed-tokens",
    "Tokens are not in allowed_token_ids.",
    when=lambda g: g.body.allowed_token_ids,
)
def ignores_allowed_tokens(job: Job) -> None:
    for choice in job.generation.choices:
        choice.allowed = {}


@defect(
    "ignores-bans",
    "An answer holds a bad word, or a token with a logit_bias of -100.",
    when=lambda g: g.body.logit_bias or g.body.bad_words,
)
def ignores_bans(job: Job) -> None:
    for choice in job.generation.choices:
        choice.banned = set()
        choice.answer.text = "".join((job.generation.body.bad_words or [])[:1]) + choice.answer.text


@defect("counts-nans", "vllm:corrupted_requests_total counts the request.")
def counts_nans(job: Job) -> None:
    job.engine.totals.corrupted += 1
