"""What needs a real GPU. Run as a script, this is the process that takes its memory."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

_UNMAPPED_ADDRESS, _WILD_BYTES = 0x1000, 1 << 20
_LARGEST_PIECE, _SMALLEST_PIECE = 1 << 30, 1 << 21


def wild_tensor(device: Any) -> Any:
    """A tensor over memory that nobody owns."""
    import torch

    storage = torch._C._construct_storage_from_data_pointer(_UNMAPPED_ADDRESS, device, _WILD_BYTES)
    return torch.empty(0, dtype=torch.uint8, device=device).set_(storage)


def illegal_access(device: Any) -> Callable[[], None]:
    """Prepared ahead, so that a torch that can't do it refuses the order and harms no step."""
    import torch

    tensor = wild_tensor(device)

    def write() -> None:
        tensor.fill_(1)
        torch.cuda.synchronize(device)

    return write


def take_memory(undo: ExitStack, device: Any, share: float) -> int:
    """Returns the bytes taken. The process leaves when its input closes, as when we die."""
    # Not as a plain script, which would put this folder first on the module path.
    run = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    hog = subprocess.Popen(
        [sys.executable, "-c", run, __file__, str(device), str(share)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    undo.enter_context(hog)
    undo.callback(hog.kill)
    assert hog.stdout is not None
    said = hog.stdout.readline().decode(errors="replace").strip()
    if not said.isdecimal():
        raise RuntimeError(f"The torch process took no memory: {said or 'it died'}")
    return int(said)


def _hog(device: str, share: float) -> list[Any]:
    import torch

    wanted = int(torch.cuda.mem_get_info(device)[0] * share)
    pieces, size = [], _LARGEST_PIECE
    while size >= _SMALLEST_PIECE:
        with suppress(torch.cuda.OutOfMemoryError):
            while wanted >= size:
                pieces.append(torch.empty(size, dtype=torch.uint8, device=device))
                wanted -= size
        size //= 2
    return pieces


if __name__ == "__main__":
    try:
        taken = _hog(sys.argv[2], float(sys.argv[3]))
    except Exception as error:
        print(repr(error), flush=True)
    else:
        print(sum(piece.numel() for piece in taken), flush=True)
        sys.stdin.read()


def reserved_bytes(device: Any) -> int:
    """What PyTorch's allocator holds. It is a count on the host, so it cannot disturb a step."""
    import torch

    return int(torch.cuda.memory_reserved(device))
