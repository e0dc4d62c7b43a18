"""Limits of the operating system that a load test runs into."""

import errno
import os
import resource
import socket
from collections.abc import Sequence
from contextlib import suppress

from chaos.util.errors import Shortage

# macOS reports no hard limit, yet refuses anything above this.
_MAX_ON_MACOS = 10_240
_NO_FILES = {errno.EMFILE, errno.ENFILE}


def raise_open_file_limit() -> int:
    """Returns the limit that then holds."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, _MAX_ON_MACOS):
        with suppress(ValueError, OSError):
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft


def shortage_behind(errors: Sequence[BaseException], host: str, port: int) -> Shortage | None:
    """What we ourselves lacked, if that is why connecting to the host's addresses failed."""
    numbers = [error.errno for error in errors if isinstance(error, OSError)]
    if _NO_FILES.intersection(numbers):
        return "files"
    # A resolver that cannot open its files says that the name is unknown, or that it is busy.
    if errno.EBUSY in numbers or any(isinstance(error, socket.gaierror) for error in errors):
        return None if _can_open_a_file() else "files"
    unassigned = numbers.count(errno.EADDRNOTAVAIL)
    return "ports" if unassigned and unassigned > _addresses_with_no_source(host, port) else None


def _can_open_a_file() -> bool:
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.errno not in _NO_FILES
    return True


def _addresses_with_no_source(host: str, port: int) -> int:
    """Such as ::1 where IPv6 is off, which gives the same error as a lack of ports."""
    count = 0
    with suppress(OSError):
        for family, kind, _, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM):
            # Connecting a UDP socket sends nothing, and needs none of TCP's ports.
            try:
                with socket.socket(family, kind) as trial:
                    trial.connect(address)
            except OSError as error:
                count += error.errno == errno.EADDRNOTAVAIL
    return count
