"""Finds out what the server supports by asking it."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import anyio

from chaos.checks.symptoms import is_shedding
from chaos.errors import UsageError, did_you_mean
from chaos.protocol import Answer, Choice, open_reader
from chaos.scenario import Timeouts
from chaos.target.api import Reply, ServerApi
from chaos.target.refusals import says_out_of_vocabulary, says_unsupported
from chaos.target.trials import TRIALS, Trial, leaves_room
from chaos.text import shorten
from chaos.wire import Profile
from chaos.workloads import WORKLOADS
from chaos.workloads.base import CHAT, COMPLETIONS
from chaos.workloads.fields import Json

ASSUMED_CONTEXT_LENGTH = 2048
_MOST_LOGPROBS = 20
_POLL = 0.2
# How many token ids the workloads draw from: the first of these that the vocabulary has.
_TOKEN_ID_COUNTS = (4000, 1000, 250, 25)
_ID_FIELDS = frozenset({"token-ids", "logit_bias", "allowed_token_ids", "stop_token_ids"})
_STILL_REASONING = (
    "The model reasoned until the trial's tokens ran out. Shorten its reasoning with --extra-body."
)
_STATED_LENGTH = re.compile(r"(?:context length is|max_model_len=(?:\w+=)?) ?(\d{2,8})\b")


@dataclass
class Fit:
    features: set[str] = field(default_factory=set)
    # For each missing feature, what the server said and what would enable it.
    lacks: dict[str, str] = field(default_factory=dict)
    max_logprobs: int = 0
    context_length: int = ASSUMED_CONTEXT_LENGTH
    raw_logits: bool = False
    token_ids: int = _TOKEN_ID_COUNTS[0]
    # The server went down on one trial twice, and each further one could cost a restart.
    gave_up: bool = False

    def profile(self, model: str) -> Profile:
        length, features = self.context_length, frozenset(self.features)
        return Profile(model, length, self.max_logprobs, features, token_ids=self.token_ids)

    def leave_untried(self, feature: str) -> None:
        """The run has failed by now. Its workloads still run, in their plainest form."""
        if any(feature in kind.needs for kind in WORKLOADS):
            self.features.add(feature)
        else:
            self.lacks[feature] = (
                "It was not tried, since the server went down on an earlier trial."
            )

    def note(self, trial: Trial, reply: Reply, answer: Answer) -> None:
        lack = f"{trial.remedy} (It said {shorten(str(reply), 160)})"
        if says_unsupported(reply.refusal) or says_out_of_vocabulary(reply.refusal):
            present = False
        elif not reply.ok:
            # A server that fails here has a defect for the load to show, not a lack.
            present = not trial.shows or bool(trial.remedy and reply.failure != "timeout")
        elif trial.feature == "tools" and not leaves_room(self.profile(""), answer):
            present, lack = False, "Raise vLLM's --max-model-len: a tool leaves no room to answer."
        else:
            present = not trial.shows or any(map(trial.shows, answer.choices))
            # A broken promise is a defect too.
            if self.features.intersection(trial.promised_with):
                present |= any(choice.text.strip() for choice in answer.choices)
            lack = f"{trial.remedy} (Its answer showed no sign of it.)"
            if any(map(_is_still_reasoning, answer.choices)):
                lack = _STILL_REASONING
        if present:
            self.features.add(trial.feature)
        else:
            self.lacks[trial.feature] = lack


def _is_still_reasoning(choice: Choice) -> bool:
    said_more = choice.text or choice.tool_calls
    return bool(choice.reasoning) and choice.finish_reason == "length" and not said_more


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


async def find_fit(
    api: ServerApi,
    timeouts: Timeouts,
    context_length: int | None,
    wanted: Iterable[str] = (),
    no_consent: str | None = None,
) -> Fit:
    """Tries chat, completions and logprobs, and the `wanted` features with what they rest on.

    `no_consent` says why nothing that could take the server down may be sent.
    """
    fit, due = Fit(), _with_prerequisites(wanted)
    fit.context_length = context_length or await _find_context_length(api, timeouts)
    for trial in (trial for trial in TRIALS if trial.feature in due):
        if missing := next((need for need in trial.needs if need not in fit.features), None):
            fit.lacks[trial.feature] = fit.lacks[missing]
            continue
        if fit.gave_up:
            fit.leave_untried(trial.feature)
            continue
        if trial.disruptive and no_consent:
            fit.lacks[trial.feature] = no_consent
            continue
        if trial.feature in _ID_FIELDS:
            await _narrow_token_ids(api, fit, trial, timeouts)
        fit.note(trial, *await _try(api, fit, trial, timeouts))
    await _find_logprobs(api, fit, timeouts)
    return fit


async def _try(api: ServerApi, fit: Fit, trial: Trial, timeouts: Timeouts) -> tuple[Reply, Answer]:
    path, body = trial.request(fit.profile(api.model))
    reply = await _ask(api, fit, path, body, timeouts)
    reader = open_reader(path, api.whole_body(body))
    reader.feed(reply.body, 0)
    reader.finish()
    if reply.ok and reader.error:
        # A refusal that comes once a stream has begun is an event.
        error = {"message": reader.error.message, "type": reader.error.type}
        reply = Reply(reader.error.code or 500, json.dumps(error).encode())
    return reply, reader.answer()


async def _narrow_token_ids(api: ServerApi, fit: Fit, trial: Trial, timeouts: Timeouts) -> None:
    """Each field is tried, since some go by the tokenizer's vocabulary and some by the model's."""
    name = trial.feature
    for count in (count for count in _TOKEN_ID_COUNTS if count <= fit.token_ids):
        value = {str(count - 1): 1} if name == "logit_bias" else [count - 1]
        highest = replace(trial, body={"prompt" if name == "token-ids" else name: value})
        reply, _ = await _try(api, fit, highest, timeouts)
        if not says_out_of_vocabulary(reply.refusal):
            fit.token_ids = count
            return


def _with_prerequisites(wanted: Iterable[str]) -> set[str]:
    due = {"chat", "completions", *wanted}
    known = {"logprobs", *(trial.feature for trial in TRIALS)}
    if unknown := min(due - known, default=None):
        hint = did_you_mean(unknown, known)
        raise UsageError(f"A workload asks for the feature {unknown!r}, which is unknown. {hint}")
    if len(due) > 2:
        due |= {"reasoning", "unparsed-reasoning"}  # They decide every longer answer's budget.
    for trial in reversed(TRIALS):
        if trial.feature in due:
            due |= {*trial.needs, *trial.after}
    return due


async def _ask(api: ServerApi, fit: Fit, path: str, body: Json, timeouts: Timeouts) -> Reply:
    outages = 0
    for _ in range(2):
        reply = await api.post(path, body, timeouts.first_token_limit)
        if reply.status and (reply.status < 429 or reply.status == 501):
            return reply
        outages += await _wait_out_outage(api, timeouts)
    fit.gave_up |= outages == 2
    return reply


async def _wait_out_outage(api: ServerApi, timeouts: Timeouts) -> bool:
    """False if there is none. Reporting it and restarting the server are the supervisor's job."""
    was_down = False
    with anyio.move_on_after(timeouts.startup_limit):
        while not (reply := await api.one_token(timeouts.first_token_limit)).ok:
            was_down |= not is_shedding(reply.status, reply.error)
            await anyio.sleep(_POLL)
    return was_down


async def _find_context_length(api: ServerApi, timeouts: Timeouts) -> int:
    """A gateway may hide the length in /v1/models, but pass on the refusal that states it."""
    trial = Trial("", CHAT, {"max_tokens": 2**24, "stop": [" ", "\n", "e"]})
    reply = await api.post(*trial.request(Profile(api.model)), timeouts.stall)
    stated = None if reply.ok else _STATED_LENGTH.search(reply.error.message)
    return int(stated[1]) if stated else ASSUMED_CONTEXT_LENGTH


async def _find_logprobs(api: ServerApi, fit: Fit, timeouts: Timeouts) -> None:
    count = _MOST_LOGPROBS
    trial = Trial("logprobs", COMPLETIONS, {}, "Raise vLLM's --max-logprobs.")
    while True:
        trial = replace(trial, body={"logprobs": count})
        if "completions" not in fit.features:
            trial = replace(trial, path=CHAT, body={"logprobs": True, "top_logprobs": count})
        reply, _ = await _try(api, fit, trial, timeouts)
        if not says_unsupported(reply.refusal) or count == 0:
            fit.note(trial, reply, Answer())
            fit.max_logprobs, fit.raw_logits = count, _has_logits(reply)
            return
        stated = re.search(r"max(?:imum)? allowed: (\d{1,2})\b", reply.error.message)
        count = min(int(stated[1]), count - 1) if stated else count // 4


def _has_logits(reply: Reply) -> bool:
    """One positive logprob is a defect. Several for one token are logits."""
    try:
        logprobs = reply.json()["choices"][0]["logprobs"]
        if logprobs.get("content"):
            values = [each["logprob"] for each in logprobs["content"][0]["top_logprobs"]]
        else:
            values = list(logprobs["top_logprobs"][0].values())
        return sum(bool(value > 0) for value in values) > 1
    except (LookupError, TypeError, AttributeError):
        return False
