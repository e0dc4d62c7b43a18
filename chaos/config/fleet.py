"""What each part of a fleet is: the options of its replicas, and the router's command."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from chaos.config.commands import require_program
from chaos.core.options import MAX_REPLICAS, Options
from chaos.scenario import Fleet, FleetServers, Role
from chaos.target import address
from chaos.util.errors import UsageError

_OF_EACH = re.compile(r"\{(?:(prefill|decode)_)?(url|address)\}")


class Member(NamedTuple):
    role: Role
    name: str
    options: Options
    # Added to the environment of one that we launch.
    env: Mapping[str, str]


class RouterLaunch(NamedTuple):
    """`{config}` and `{dir}` are still to be filled in."""

    command: list[str]
    config: str


def is_fleet(options: Options, fleet: Fleet) -> bool:
    is_named = any(server.url is None for server in options.more_servers)
    return is_named or bool(fleet.servers or fleet.router)


def members_of(options: Options, fleet: Fleet) -> list[Member]:
    """Those that --direct-url names, or else those that the scenario launches."""
    _require_whole(options, fleet)
    entries = [entry for entry in fleet.servers for _ in range(entry.count)]
    if len(entries) > MAX_REPLICAS:
        raise UsageError(f"fleet.servers has {len(entries)}, and the limit is {MAX_REPLICAS}.")
    if options.direct_url:
        given = [replace(one, url=one.direct_url) for one in options.for_each_server()]
        if entries and len(entries) != len(given):
            raise UsageError(
                f"Got {len(given)} --direct-url for the scenario's {len(entries)} servers. "
                "Give it once for each, in the same order."
            )
        entries = entries or [FleetServers()] * len(given)
    else:
        given = [
            replace(options, url=None, server_command=_command(options, entry, index))
            for index, entry in enumerate(entries)
        ]
    if (roles := {entry.role for entry in entries}) not in ({"replica"}, {"prefill", "decode"}):
        raise UsageError(
            f"fleet.servers has the roles {', '.join(sorted(roles))}. "
            "Give both prefill and decode servers, or no role at all."
        )
    numbers, members = Counter[str](), []
    for index, (entry, own) in enumerate(zip(entries, given, strict=True)):
        numbers[entry.role] += 1
        own = replace(own, direct_url=None, more_servers=[])
        env = {name: _filled(value, index) for name, value in entry.env.items()}
        members.append(Member(entry.role, f"{entry.role}-{numbers[entry.role]}", own, env))
    return members


def _require_whole(options: Options, fleet: Fleet) -> None:
    if any(server.url for server in options.more_servers):
        raise UsageError("A fleet has one --url, its router's. Name its servers with --direct-url.")
    if not (options.url or fleet.router):
        raise UsageError("A fleet needs its router: pass --url, or set `router` under [fleet].")
    if options.from_locust and fleet.router and not options.direct_url:
        raise UsageError(
            "The scenario launches a router, but Locust's load goes to its own host. Run the "
            "scenario with `vllm-chaos soak`, or attach to a fleet with -H and --direct-url."
        )
    if not (options.direct_url or fleet.servers):
        raise UsageError("A fleet needs servers: pass --direct-url, or add [[fleet.servers]].")
    if options.direct_url and (options.server_command or options.simulator):
        raise UsageError(
            "--direct-url names replicas that run already. To launch them, leave it out and add "
            "[[fleet.servers]] to the scenario."
        )
    if options.tool_server or (options.probe_dir and not options.direct_url):
        flag = "--tool-server" if options.tool_server else "--probe-dir"
        raise UsageError(f"{flag} is for one server, and this is a fleet.")
    for key in ("take_out", "put_back", *(() if options.url else ("router",))):
        if command := getattr(fleet, key):
            require_program(command, f"fleet.{key}")


def _command(options: Options, entry: FleetServers, index: int) -> list[str]:
    command = entry.command or options.server_command
    if not (command or options.simulator):
        raise UsageError(
            "Name the fleet's servers: `-- vllm serve MODEL ...`, --standin or --emulator to "
            "launch them, or --direct-url for each one that runs already."
        )
    command = [_filled(word, index) for word in (*(command or ["vllm", "serve"]), *entry.args)]
    return command if address.option_values(command, "--port") else [*command, "--port", "{port}"]


def _filled(text: str, index: int) -> str:
    text = text.replace("{index}", str(index))
    return re.sub(r"\{free_port\}", lambda _: str(address.free_port()), text)


def router_launch(fleet: Fleet, urls: Sequence[tuple[Role, str]]) -> tuple[str, RouterLaunch]:
    """Where it will listen, and how it is started. `urls` are those of the replicas."""
    texts = [*fleet.router, fleet.router_config]
    if not any("{port}" in text for text in texts):
        raise UsageError("fleet.router: Write {port} where the router's port goes.")
    if bool(fleet.router_config) != any("{config}" in word for word in fleet.router):
        raise UsageError("fleet.router: {config} stands for the file that holds router_config.")
    port = str(address.free_port())

    def expanded(parts: list[str]) -> Iterator[str]:
        for part in parts:
            yield from _for_each_server(_filled(part, 0).replace("{port}", port), urls)

    config = "".join(expanded(fleet.router_config.splitlines(keepends=True)))
    return f"http://127.0.0.1:{port}", RouterLaunch(list(expanded(fleet.router)), config)


def _for_each_server(text: str, urls: Sequence[tuple[Role, str]]) -> list[str]:
    """A word or a line that names a server is repeated for each server of that role."""
    if not (found := _OF_EACH.search(text)):
        return [text]
    named = [url for role, url in urls if found[1] in (None, role)]
    if not named:
        raise UsageError(f"fleet.router has {found[0]}, but no server has the role {found[1]}.")
    return [_naming(text, url) for url in named]


def _naming(text: str, url: str) -> str:
    return _OF_EACH.sub(lambda found: url if found[2] == "url" else urlsplit(url).netloc, text)
