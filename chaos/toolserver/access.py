"""The token that guards the ledger and the orders."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from chaos.util.errors import UsageError

TOKEN_VARIABLE = "VLLM_CHAOS_TOOL_TOKEN"


def new_token() -> str:
    return secrets.token_urlsafe(24)


def shared_token(is_local: bool = True) -> str:
    """The variable's token. On one host, a file that only this user can read will do."""
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        if not (token.isascii() and token.isprintable()):
            raise UsageError(f"{TOKEN_VARIABLE} must be printable ASCII.")
        return token
    if not is_local:
        raise UsageError(
            f"The tool server is on another host. Set {TOKEN_VARIABLE} to the same secret on both."
        )
    try:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        return _kept_in(state / "vllm-chaos" / "tool-server-token")
    except (OSError, RuntimeError, UnicodeError) as error:
        raise UsageError(f"Can't keep a token in a file ({error}). Set {TOKEN_VARIABLE}.") from None


def _kept_in(path: Path) -> str:
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Linked into place, so that two who start at once agree on one whole token.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(new_token())
            draft.flush()
            path.hardlink_to(draft.name)
    if token := path.read_text("ascii").strip():
        return token
    raise OSError(f"{path} is empty")
