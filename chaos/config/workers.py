"""How many processes send the load, and where they meet."""

import socket
import sys
from typing import NamedTuple
from urllib.parse import urlsplit

from chaos.core.options import DEFAULT_MASTER_PORT, Options
from chaos.util.errors import UsageError

MAX_LOCAL, MAX_REMOTE = 256, 10_000


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Workforce(NamedTuple):
    local: int
    remote: int
    # Port 0 is any free one.
    address: Address

    @property
    def needs_master(self) -> bool:
        return self.local != 1 or self.address.port != 0


def parse_address(text: str, what: str) -> Address:
    """An IPv6 host keeps its brackets, as ZeroMQ wants it."""
    try:
        parts = urlsplit(f"//{text.strip()}")
        host, port = parts.hostname, DEFAULT_MASTER_PORT if parts.port is None else parts.port
        if host and port and parts.netloc == text.strip() and "@" not in text:
            host.encode("idna")
            return Address(f"[{host}]" if ":" in host else host, port)
    except ValueError:
        pass
    raise UsageError(f"{what} must be HOST or HOST:PORT, and {text!r} is neither.")


def workforce_for(options: Options) -> Workforce:
    remote = options.remote_workers or 0
    local = options.workers if options.workers is not None else 0 if remote else 1
    if not 0 <= remote <= MAX_REMOTE:
        raise UsageError(f"--remote-workers must be from 0 to {MAX_REMOTE}.")
    if not (0 if remote else 1) <= local <= MAX_LOCAL:
        raise UsageError(f"--workers must be from 1 to {MAX_LOCAL}, or 0 with --remote-workers.")
    if not (remote or options.master_address):
        return Workforce(local, 0, Address("127.0.0.1", 0))
    address = parse_address(options.master_address or "127.0.0.1", "--master-address")
    return Workforce(local, remote, _listenable(address))


def worker_command(master: Address, stay: bool = False) -> list[str]:
    return [sys.executable, "-P", "-m", "chaos.load.remote", str(master), *["stay"] * stay]


def _listenable(address: Address) -> Address:
    """With a name resolved, since ZeroMQ binds only to numbers."""
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        with socket.create_server((address.host.strip("[]"), address.port), family=family) as held:
            return address if ":" in address.host else Address(held.getsockname()[0], address.port)
    except OSError as error:
        why = (error.strerror or str(error)).partition(" (")[0]
        raise UsageError(
            f"The master can't listen on {address}: {why}. Choose another --master-address."
        ) from None
