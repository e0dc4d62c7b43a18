"""Finds out what the server supports by asking it."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import anyio

from chaos.core.calibration import Calibration
from chaos.events import FeatureTrial
from chaos.protocol import Answer, FeatureProbe, api_at, open_reader
from chaos.scenario import Timeouts
from chaos.state.symptoms import is_shedding
from chaos.target import calibration, media
from chaos.target.api import Reply, ServerApi
from chaos.target.capabilities import (
    ASSUMED_CONTEXT_LENGTH,
    TOKEN_ID_COUNTS,
    UNPARSED_REASONING,
    UNTRIED,
    Capabilities,
)
from chaos.target.feature_probes import all_probes
from chaos.target.refusals import says_not_served, says_out_of_vocabulary, says_unsupported
from chaos.util.errors import UsageError, did_you_mean
from chaos.wire import Profile
from chaos.workloads.base import CHAT, COMPLETIONS
from chaos.workloads.budget import answer_budget
from chaos.workloads.fields import Json, chat_or_completions
from chaos.workloads.images import IMAGES
from chaos.workloads.lora import ADAPTERS

_MAX_LOGPROBS = 20
_POLL = 0.2
_ID_FIELDS = frozenset({"token-ids", "logit_bias", "allowed_token_ids", "stop_token_ids"})
_STATED_LENGTH = re.compile(r"(?:context length is|max_model_len=(?:\w+=)?) ?(\d{2,8})\b")


async def find_capabilities(
    api: ServerApi,
    timeouts: Timeouts,
    context_length: int | None,
    wanted: Iterable[str] = (),
    no_consent: str | None = None,
    random_weights: bool = False,
    standin: bool = False,
) -> Capabilities:
    """Tries chat, completions and logprobs, and the `wanted` features with what they rest on.

    `no_consent` says why nothing that could take the server down may be sent.
    """
    features = set(wanted)
    if calibrated := features & {calibration.FEATURE, calibration.BRIEF_FEATURE}:
        features = features - calibrated | {*calibration.NEEDS, *calibration.USES}
    surveyed = features & media.FEATURES.keys()
    features = (features - surveyed).union(*(media.FEATURES[name] for name in surveyed))
    found, due = Capabilities(), _probes_for(features)
    found.context_length = context_length or await _find_context_length(api, timeouts)
    if context_length or found.context_length != ASSUMED_CONTEXT_LENGTH:
        found.trials["context-length"] = FeatureTrial("works", limit=found.context_length)
    for probe in due:
        if missing := next((need for need in probe.needs if need not in found.features), None):
            found.lacks[probe.feature] = found.lacks.get(missing, f"It needs {missing}.")
            continue
        if found.gave_up:
            found.leave_untried(probe.feature)
            continue
        if probe.disruptive and no_consent:
            found.lacks[probe.feature] = no_consent
            continue
        if random_weights and probe.feature == UNPARSED_REASONING:
            # Its long answer would pass for thinking, and every request would get room for that.
            found.lacks[probe.feature] = "A model with random weights does not reason."
            continue
        if probe.feature in _ID_FIELDS:
            await _narrow_token_ids(api, found, probe, timeouts)
        found.note(probe, *await _try(api, found, probe, timeouts))
    await _find_logprobs(api, found, timeouts)
    # The brief one serves only with random weights.
    if calibration.FEATURE in calibrated or (calibrated and random_weights):
        await _calibrate(api, found, timeouts, is_brief=calibration.FEATURE not in calibrated)
    ask, is_trained = partial(_try, api, found, timeouts=timeouts), not (random_weights or standin)
    survey = media.MediaSurvey(api, ask, found.profile(api.model), no_consent, is_trained)
    await _survey_media(found, survey, surveyed)
    return found


async def _survey_media(found: Capabilities, survey: media.MediaSurvey, wanted: set[str]) -> None:
    if found.gave_up:
        found.lacks |= dict.fromkeys(wanted, UNTRIED)
        return
    await survey.run(wanted)
    found.media = survey.media
    lacks = {name: lack for name, lack in survey.results.items() if lack}
    found.lacks |= lacks
    found.features = found.features.union(survey.results) - lacks.keys()
    if IMAGES in lacks:
        found.trials[IMAGES] = FeatureTrial("no effect", lacks[IMAGES])
    if found.media.max_pictures and not survey.no_consent:
        found.trials["pictures-a-request"] = FeatureTrial("works", limit=found.media.max_pictures)
    if ADAPTERS in survey.results:
        found.trials["adapters"] = FeatureTrial("works", limit=len(found.media.models[1:]))


async def _calibrate(
    api: ServerApi, found: Capabilities, timeouts: Timeouts, is_brief: bool
) -> None:
    result: Calibration | str
    if missing := [need for need in (*calibration.NEEDS, "logprobs") if need not in found.features]:
        result = f"It needs {missing[0]}. {found.lacks.get(missing[0], '')}".strip()
    elif found.raw_logits:
        result = "It returns logits. Start vLLM without --logprobs-mode."
    elif found.gave_up:
        result = UNTRIED
    else:
        ask = partial(_try, api, found, timeouts=timeouts)
        result = await calibration.calibrate(ask, found.profile(api.model), timeouts, is_brief)
    if isinstance(result, str):
        found.lacks[calibration.FEATURE] = result
    else:
        found.features.add(calibration.FEATURE)
        found.calibration = result


async def _try(
    api: ServerApi, found: Capabilities, probe: FeatureProbe, timeouts: Timeouts
) -> tuple[Reply, Answer]:
    path, body = _request_of(probe, found.profile(api.model))
    reply = await _ask(api, found, path, None if probe.method == "GET" else body, timeouts)
    reader = open_reader(path, api.whole_body(body), method=probe.method)
    reader.feed(reply.body, 0)
    reader.finish()
    if reply.ok and reader.error:
        # A refusal that comes once a stream has begun is an event.
        error = {"message": reader.error.message, "type": reader.error.type}
        reply = Reply(reader.error.code or 500, json.dumps(error).encode())
    return reply, reader.answer()


async def _narrow_token_ids(
    api: ServerApi, found: Capabilities, probe: FeatureProbe, timeouts: Timeouts
) -> None:
    """Each field is tried, since some go by the tokenizer's vocabulary and some by the model's."""
    name = probe.feature
    for count in (count for count in TOKEN_ID_COUNTS if count <= found.token_ids):
        value = {str(count - 1): 1} if name == "logit_bias" else [count - 1]
        highest = replace(probe, body={"prompt" if name == "token-ids" else name: value})
        reply, _ = await _try(api, found, highest, timeouts)
        if not says_out_of_vocabulary(reply.refusal):
            found.token_ids = count
            return


def _probes_for(wanted: Iterable[str]) -> list[FeatureProbe]:
    """Each follows those that it rests on."""
    known, seen, due = all_probes(), {"logprobs"}, []

    def add(feature: str) -> None:
        if feature in seen:
            return
        if feature not in known:
            hint = did_you_mean(feature, [*known, "logprobs"])
            raise UsageError(
                f"A workload asks for the feature {feature!r}, which is unknown. {hint}"
            )
        seen.add(feature)
        for earlier in (*known[feature].needs, *known[feature].after):
            add(earlier)
        due.append(known[feature])

    first, features = ["completions", "chat"], set(wanted)
    if features.difference(first):
        first += ["reasoning", "unparsed-reasoning"]  # They decide every longer answer's budget.
    for feature in [*first, *(name for name in known if name in features), *sorted(features)]:
        add(feature)
    return due


def _request_of(probe: FeatureProbe, profile: Profile) -> tuple[str, Json]:
    path = probe.path or chat_or_completions(profile)
    body = api_at(path).request("Hi", answer_budget(profile, probe.tokens) if probe.tokens else 1)
    if probe.shows:
        body["temperature"] = 0
    return path, body | (probe.body(profile) if callable(probe.body) else probe.body)


async def _ask(
    api: ServerApi, found: Capabilities, path: str, body: Json | None, timeouts: Timeouts
) -> Reply:
    outages = 0
    for _ in range(2):
        limit = timeouts.first_token_limit
        reply = await (api.get(path, limit) if body is None else api.post(path, body, limit))
        if reply.status and (reply.status < 429 or reply.status == 501):
            return reply
        outages += await _wait_out_outage(api, timeouts)
    found.gave_up |= outages == 2
    return reply


async def _wait_out_outage(api: ServerApi, timeouts: Timeouts) -> bool:
    """False if there is none. Reporting it and restarting the server are the supervisor's job."""
    was_down = was_restarted = False
    with anyio.move_on_after(timeouts.startup_limit):
        while True:
            if api.is_recovering:
                was_down = was_restarted = True
            elif was_restarted:
                # It has given a token. Asking for another could lose it again, without end.
                break
            elif (reply := await api.one_token(timeouts.first_token_limit)).ok:
                break
            else:
                was_down |= not is_shedding(reply.status, reply.error)
            await anyio.sleep(_POLL)
    return was_down


async def _find_context_length(api: ServerApi, timeouts: Timeouts) -> int:
    """A gateway may hide the length in /v1/models, but pass on the refusal that states it."""
    probe = FeatureProbe("", CHAT, {"max_tokens": 2**24, "stop": [" ", "\n", "e"]})
    reply = await api.post(*_request_of(probe, Profile(api.model)), timeouts.stall)
    is_other_task = says_not_served(reply.refusal) and (await api.one_token(timeouts.stall)).ok
    if is_other_task and not api.generates:
        pooling = api.liveness_api
        reply = await api.post(pooling.path, pooling.prompt("the " * 40_000), timeouts.stall)
    stated = None if reply.ok else _STATED_LENGTH.search(reply.error.message)
    return int(stated[1]) if stated else ASSUMED_CONTEXT_LENGTH


async def _find_logprobs(api: ServerApi, found: Capabilities, timeouts: Timeouts) -> None:
    count = _MAX_LOGPROBS
    path = COMPLETIONS if "completions" in found.features else CHAT
    while True:
        asked = api_at(path).logprobs(count)
        probe = FeatureProbe("logprobs", path, asked, "Raise vLLM's --max-logprobs.")
        reply, _ = await _try(api, found, probe, timeouts)
        if not says_unsupported(reply.refusal) or count == 0:
            found.note(probe, reply, Answer())
            found.max_logprobs, found.raw_logits = count, _has_logits(reply)
            if reply.ok:
                found.trials["top-logprobs"] = FeatureTrial("works", limit=count)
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
