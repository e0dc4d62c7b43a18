"""Where a server listens."""

import errno
import ipaddress
import re
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from chaos.protocol import APIS
from chaos.util.errors import UsageError

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


def base_url(text: str) -> str:
    """The URL that `/v1/...` and `/health` are appended to."""
    text = text.strip()
    # First, since the other messages quote the URL.
    if "@" in text.split("://", 1)[-1].partition("/")[0]:
        raise UsageError("The URL holds a password. Use --header or --api-key-env instead.")
    try:
        parts = urlsplit(text)
        parts.port  # noqa: B018  (reading it validates it)
        (parts.hostname or "").encode("idna")
    except ValueError as error:
        raise UsageError(f"{text!r} is not a URL: {error}.") from None
    if parts.query or parts.fragment:
        raise UsageError("The URL must have no query or fragment.")
    if parts.scheme not in ("http", "https") or not parts.hostname or len(text.split()) > 1:
        fix = f" Did you mean http://{text}?" if "://" not in text else ""
        raise UsageError(f"{text!r} is not an http or https URL.{fix}")
    path = parts.path.rstrip("/")
    suffixes = [*(api.path for api in APIS if api.path.startswith("/v1/")), "/v1/models", "/v1"]
    suffix = next((suffix for suffix in suffixes if path.endswith(suffix)), "")
    return f"{parts.scheme}://{parts.netloc}{path.removesuffix(suffix)}"


def has_one_api_server(command: Sequence[str]) -> bool:
    """False where the command does not tell, as with a script or a configuration file."""
    line = " ".join(command).replace("_", "-")
    several = r" (--api-server-count|-asc|--data-parallel|-dp|--config)"
    return bool(re.search(r"vllm\S* serve\b", line)) and not re.search(several, line)


def option_values(command: Sequence[str], option: str) -> list[str]:
    """The words given to `--option` in a command line, up to the next option."""
    values: list[str] = []
    collecting = False
    for word in command:
        name, equals, value = word.partition("=")
        if word.startswith("-"):
            matches = name.replace("_", "-") == option
            collecting = matches and not equals
            values = [value] if matches and equals else [] if matches else values
        elif collecting:
            values.append(word)
    return values


def url_of_command(command: Sequence[str]) -> str:
    host = next(iter(option_values(command, "--host")), "")
    host = _WILDCARDS.get(host, host)
    port = next(iter(option_values(command, "--port")), "8000")
    if port == "0":
        raise UsageError("With --port 0 the server's port is unknown. Write --port {port}.")
    scheme = "https" if option_values(command, "--ssl-certfile") else "http"
    return base_url(f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}")


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def require_unused(url: str) -> None:
    """vLLM shares its port with whoever holds it, and we would then test the wrong server."""
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UsageError(
                f"Port {port} is in use, so the server can't be launched there. "
                f"Give it another --port, or attach to what runs there with --url {url}."
            ) from None
