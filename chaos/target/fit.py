"""Finds out what the server supports by asking it."""

import re
from dataclasses import dataclass, field
from typing import Any

from chaos.errors import UsageError, did_you_mean
from chaos.target.api import Reply, ServerApi
from chaos.text import shorten
from chaos.workloads.base import CHAT, COMPLETIONS

_HELLO = [{"role": "user", "content": "Hi"}]
_MOST_LOGPROBS = 20


@dataclass(frozen=True)
class Trial:
    feature: str
    path: str
    body: dict[str, Any]
    remedy: str


TRIALS = (
    Trial("completions", COMPLETIONS, {"prompt": "Hi", "max_tokens": 1}, "Expose /v1/completions."),
    Trial("chat", CHAT, {"messages": _HELLO, "max_tokens": 1}, "Start vLLM with --chat-template."),
)


@dataclass
class Fit:
    features: set[str] = field(default_factory=set)
    # For each missing feature, what the server said and what would enable it.
    lacks: dict[str, str] = field(default_factory=dict)
    max_logprobs: int = 0

    def note(self, trial: Trial, reply: Reply) -> None:
        # Only a refusal shows a lack. A server that fails here has a defect for the load to show.
        if reply.status and (400 <= reply.status < 429 or reply.status == 501):
            self.lacks[trial.feature] = f"{trial.remedy} (It said {shorten(str(reply), 160)})"
        else:
            self.features.add(trial.feature)


def choose_model(listing: Reply, wanted: str | None) -> tuple[str, int | None]:
    """The model to ask for, and its context length if the server states it."""
    entries = listing.json().get("data")
    models = {
        entry["id"]: entry.get("max_model_len")
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and isinstance(entry.get("id"), str)
    }
    if wanted and models and wanted not in models:
        raise UsageError(f"The server has no model {wanted!r}. {did_you_mean(wanted, models)}")
    model = wanted or next(iter(models), None)
    if model is None:
        raise UsageError("The server's /v1/models lists no model. Check the URL, or pass --model.")
    length = models.get(model)
    return model, length if isinstance(length, int) and length > 0 else None


async def find_fit(api: ServerApi, timeout: float) -> Fit:
    fit = Fit()
    for trial in TRIALS:
        fit.note(trial, await api.post(trial.path, trial.body, timeout))
    await _find_logprobs(api, fit, timeout)
    return fit


async def _find_logprobs(api: ServerApi, fit: Fit, timeout: float) -> None:
    count = _MOST_LOGPROBS
    while True:
        if "completions" in fit.features:
            path, body = COMPLETIONS, {"prompt": "Hi", "logprobs": count}
        else:
            path, body = CHAT, {"messages": _HELLO, "logprobs": True, "top_logprobs": count}
        trial = Trial("logprobs", path, {**body, "max_tokens": 1}, "Raise vLLM's --max-logprobs.")
        reply = await api.post(trial.path, trial.body, timeout)
        if reply.status not in (400, 422) or count == 0:
            fit.note(trial, reply)
            fit.max_logprobs = count
            return
        stated = re.search(r"max(?:imum)? allowed: (\d{1,2})\b", reply.error.message)
        count = min(int(stated[1]), count - 1) if stated else count // 4
