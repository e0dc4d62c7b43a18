"""What the processes of a server that runs already show of it, if they are ours to see."""

from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from chaos.target.address import is_local
from chaos.target.processes import ProcessTree
from chaos.target.serve_command import split_serve

_LOCALHOST, _ANY_HOST = ("127.0.0.1", "::1"), ("0.0.0.0", "::")


def processes_at(url: str, tree: ProcessTree | None) -> list[psutil.Process]:
    """Raises psutil.Error."""
    if tree:
        return list(tree.members())
    parts = urlsplit(url)
    hosts = _LOCALHOST if parts.hostname == "localhost" else [parts.hostname]
    wanted = {(host, parts.port) for host in (*hosts, *_ANY_HOST)}
    sockets = psutil.net_connections("tcp") if is_local(url) else []
    listening = (s for s in sockets if s.status == psutil.CONN_LISTEN)
    return [psutil.Process(s.pid) for s in listening if s.pid and s.laddr in wanted]


def command_at(url: str, tree: ProcessTree | None) -> list[str]:
    """The one that started vLLM there, or nothing. It may hold secrets that we can't hide."""
    with suppress(psutil.Error):
        commands = [process.cmdline() for process in processes_at(url, tree)]
        by_options = {tuple(parts[1]): one for one in commands if (parts := split_serve(one))}
        if len(by_options) == 1:
            return by_options.popitem()[1]
    return []
