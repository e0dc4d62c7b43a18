"""Fits the scenario to the server, which gives the plan for the load."""

import re
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from chaos.config.settings import Settings
from chaos.config.shape import peak_users
from chaos.faults import FaultContext
from chaos.faults.placement import servers_in
from chaos.monitors.metrics import sample_metrics
from chaos.monitors.resources import parse_cache_tokens
from chaos.protocol import Traits
from chaos.run.operator_routes import find_operator_routes
from chaos.run.selection import Selection, missing_consent, select
from chaos.target.address import has_one_api_server, is_local, option_values
from chaos.target.api import ServerApi
from chaos.target.capabilities import Capabilities
from chaos.target.discovery import find_capabilities
from chaos.target.local_server import command_at
from chaos.target.survey import survey_inputs
from chaos.wire import Plan, Profile
from chaos.workloads import WORKLOADS
from chaos.workloads.cache_fill import NEEDS, CacheFill, CacheFilling
from chaos.workloads.mix import Mix

# vLLM takes any unambiguous start of an option.
_MAY_SET_A_MODE = re.compile(r"--(conf|logp)")


class Planned(NamedTuple):
    plan: Plan
    selection: Selection
    server_version: str | None
    # Also that of an attached server, where its process shows it.
    command: list[str]


async def make_plan(settings: Settings, reach: FaultContext, context_length: int | None) -> Planned:
    scenario, api = settings.scenario, reach.api
    no_consent = missing_consent(settings, await why_protected(reach))
    wanted = [
        name
        for choice in scenario.workloads
        for name in WORKLOADS[choice.name].features_to_try(choice.options)
    ]
    capabilities = await find_capabilities(
        api,
        scenario.timeouts,
        context_length,
        wanted,
        no_consent,
        scenario.server.random_weights,
        settings.options.standin,
    )
    if settings.options.standin and "strict" in capabilities.features:
        # It may have declined the trial's tool, but it never writes a broken call.
        capabilities.features.add("strict-auto")
        capabilities.lacks.pop("strict-auto", None)
    for server in servers_in(reach):
        await find_operator_routes(server)
    selection = select(settings, capabilities, reach, no_consent)
    if api.generates:
        _skip_parts(selection, capabilities)
    command = settings.command or command_at(api.direct_url, reach.server.tree)
    profile = _profile(settings, command, api.model, capabilities)
    is_alone = reach.server.is_launched and servers_in(reach)[0] is reach
    profile = replace(profile, has_one_store=is_alone and has_one_api_server(settings.command))
    if any(WORKLOADS[choice.name].surveys_inputs for choice in selection.workloads):
        profile = await survey_inputs(api, profile, scenario.timeouts.first_token_limit)
    plan = Plan(
        endpoint=replace(settings.endpoint, headers=api.headers),
        profile=profile,
        seed=scenario.seed or 0,
        users=peak_users(scenario),
        timeouts=scenario.timeouts,
        workloads=selection.workloads,
        socket_faults=selection.socket_faults,
        extra_body=scenario.client.extra_body,
        plugins=scenario.plugins,
        buttons=selection.buttons,
    )
    # A workload that cannot be set up says so here, and not from inside Locust.
    mix = Mix(plan.workloads, plan.profile, plan.seed)
    selection.grammar_workloads = [each.name for each in mix.workloads if each.compiles_grammars]
    selection.picture_workloads = [each.name for each in mix.workloads if each.sends_pictures]
    for workload in mix.workloads:
        for part, reason in workload.left_out():
            selection.skip("workload", f"{workload.name} with {part}", reason)
    filling = next((each for each in mix.workloads if isinstance(each, CacheFilling)), None)
    if filling:
        fill = await _plan_cache_fill(api, filling, selection)
        selection.cache_fill = None if settings.options.preflight else fill
    return Planned(plan, selection, await api.version(), command)


async def _plan_cache_fill(
    api: ServerApi, workload: CacheFilling, selection: Selection
) -> CacheFill | None:
    tokens = parse_cache_tokens((await api.get("/metrics")).body)
    missing = [need for need in NEEDS if need not in workload.profile.features]
    if (fill := workload.cache_fill(tokens)) is None:
        why = "Its option fill_cache is off."
    elif not tokens:
        why = "/metrics does not give the cache's size. Behind a gateway, pass --direct-url."
    elif missing:
        why = f"The server lacks {missing[0]}."
    else:
        return fill
    selection.skip("workload", f"{workload.name} with a full KV cache", why)
    return None


def _skip_parts(selection: Selection, capabilities: Capabilities) -> None:
    """Says what each workload leaves out, with one line for the lacks that share a remedy."""
    for choice in selection.workloads:
        by_remedy: dict[str, list[str]] = {}
        for feature in WORKLOADS[choice.name].uses:
            if feature in capabilities.lacks:
                by_remedy.setdefault(capabilities.lacks[feature], []).append(feature)
        for remedy, features in by_remedy.items():
            selection.skip("workload", f"{choice.name} with {', '.join(features)}", remedy)


def _profile(
    settings: Settings, command: list[str], model: str, capabilities: Capabilities
) -> Profile:
    declared, standin = settings.scenario.server, settings.options.standin
    mode = "".join(option_values(command, "--logprobs-mode"))
    unenforced = settings.command and settings.env.get("VLLM_ENFORCE_STRICT_TOOL_CALLING") == "0"
    # Where the whole command is known and asks for no logits, sending them is a defect.
    may_hide_mode = not command or (not mode and any(map(_MAY_SET_A_MODE.match, command)))
    seems_raw = capabilities.raw_logits and may_hide_mode
    return replace(
        capabilities.profile(model),
        deterministic=declared.deterministic or standin,
        random_weights=declared.random_weights,
        traits=Traits(
            raw_logits=declared.raw_logits or mode.endswith("logits") or seems_raw,
            strict_tools=declared.strict_tools and not unenforced,
            well_formed_tool_calls=standin,
        ),
    )


async def why_protected(reach: FaultContext) -> str | None:
    """Why nothing that could take the server down may run unasked."""
    servers = servers_in(reach)
    if all(one.server.is_launched for one in servers):
        # Someone else's router may lead to other servers than those that we launched.
        is_alone = servers[0] is reach
        return None if is_alone or is_local(reach.api.url) else "its router is on another host"
    if not all(map(is_local, [reach.api.url, *(one.api.direct_url for one in servers)])):
        return "it is on another host"
    # Twice, since the gauge may still count our first request.
    for _ in range(2):
        sample = await sample_metrics(reach.api)
        if not (sample and (sample.running or sample.waiting)):
            return None
        await anyio.sleep(1)
    return "it already has other traffic"
