"""Runs a workload's sessions one by one, without Locust, which pytest must not import."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field
from random import Random

import anyio
import pytest
from msgspec.structs import replace

from chaos.protocol import Traits, open_reader, parse_error
from chaos.protocol.request import with_query
from chaos.protocol.violations import is_wrong_in_any_reply
from chaos.scenario import Timeouts
from chaos.target.api import ServerApi
from chaos.target.discovery import find_capabilities
from chaos.target.feature_probes import all_probes
from chaos.target.models import choose_model
from chaos.wire import Endpoint
from chaos.workloads import WORKLOADS
from chaos.workloads.contamination import contamination

MAX_POLLS = 6000
EVERYTHING = list(all_probes())


def fit_of(client, wanted=EVERYTHING, knows_context=True, no_consent=None, extra_body=None, **more):
    """The served model's name, and what the trials find."""

    async def find():
        api = ServerApi(Endpoint(f"http://{client.host}:{client.port}"), 10, extra_body or {})
        try:
            api.model, context = choose_model(await api.get("/v1/models"), None)
            context = context if knows_context else None
            found = await find_capabilities(api, Timeouts(), context, wanted, no_consent, **more)
            return api.model, found
        finally:
            await api.close()

    return anyio.run(find)


def profile_of(client):
    model, fit = fit_of(client)
    traits = Traits(well_formed_tool_calls=True)
    return replace(fit.profile(model), deterministic=True, traits=traits)


@dataclass
class Tour:
    requests: list = field(default_factory=list)
    # A request and its evidence for each kind of trouble.
    troubles: dict = field(default_factory=dict)
    counts: Counter = field(default_factory=Counter)


def tour(client, profile, name, sessions, options=None, until=None, seed=0):
    """Stops early once the trouble named by `until` has shown."""
    workload, seen = WORKLOADS[name](profile, options or {}), Tour()
    for index in range(sessions):
        session, answer = workload.session(Random(f"{seed}/{index}")), None
        while request := _next(session, answer):
            seen.requests.append(request)
            answer = _send(client, profile, request, seen)
            seen.counts["exercised"] += bool(answer and workload.did_its_job(answer))
        if until in seen.troubles:
            break
    return seen


def _next(session, answer):
    try:
        return session.send(answer)
    except StopIteration:
        return None


def _send(client, profile, request, seen):
    is_get = request.method == "GET"
    body = request.body if is_get else {"model": profile.model, **request.body}
    sent = json.dumps(body).encode()
    target = with_query(request.path, body) if is_get else request.path
    for _ in range(MAX_POLLS):
        reader = open_reader(request.path, body, profile.traits, request.method)
        with client.open(target, None if is_get else sent, dict(request.headers)) as response:
            data = response.read1() if request.drop else response.read()
        if request.drop:
            return None
        reader.feed(data, 0)
        reader.finish()
        if not (is_get and reader.is_pending):
            break
        time.sleep(0.02)
    else:
        pytest.fail(f"{target} stays pending.")
    error = reader.error if response.status == 200 else parse_error(response.status, data)
    if error:
        code = error.code if response.status == 200 else response.status
        is_forgotten = request.previous_id and code == 404
        if is_forgotten or (request.invites_refusal and 400 <= (code or 0) < 500):
            seen.counts["refused"] += 1
        else:
            seen.troubles[f"http:{code}:{error.message[:40]}"] = body
        return None
    answer = reader.answer()
    owed = is_wrong_in_any_reply if request.has_unknown_reply else None
    found = contamination(answer, sent + request.earlier_text.encode()) + list(
        filter(owed, reader.violations)
    )
    found = found or list(request.verify(answer) if request.verify else ())
    for violation in found[:1]:
        seen.troubles[f"{violation.check}:{violation.detail}"] = (body, violation.evidence)
    return None if found else answer
