"""How to speak to the server: headers, the API key and TLS."""

import re
import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path

from chaos.scenario import Client
from chaos.target.address import option_values
from chaos.util.errors import UsageError
from chaos.util.text import read_text
from chaos.wire import Endpoint

KEY_VARIABLES = ("VLLM_API_KEY", "OPENAI_API_KEY")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_LONGEST_KEY = 16_384
_OURS = ("content-length", "transfer-encoding")


def endpoint_for(
    url: str, client: Client, command: Sequence[str], env: Mapping[str, str]
) -> Endpoint:
    key = _api_key(client, command, env)
    headers = {"authorization": f"Bearer {key}"} if key else {}
    headers |= {name.lower(): value.strip() for name, value in client.headers.items()}
    for name, value in headers.items():
        if not HEADER_NAME.fullmatch(name):
            raise UsageError("A header's name may hold only letters, digits and hyphens.")
        if name in _OURS:
            raise UsageError(f"The header {name} is set by the client itself.")
        if not (value.isprintable() and value.isascii()):
            what = "The API key" if key and key in value else f"The header {name}"
            raise UsageError(f"{what} holds a line break or a character that is not plain ASCII.")
    if client.ca_file:
        try:
            ssl.create_default_context(cafile=client.ca_file)
        except OSError as error:
            raise UsageError(
                f"The CA file {client.ca_file} can't be used: {error.strerror}."
            ) from None
    return Endpoint(url, headers, client.ca_file, client.insecure)


def _api_key(client: Client, command: Sequence[str], env: Mapping[str, str]) -> str:
    if client.api_key_file:
        if client.api_key_env:
            raise UsageError("Give --api-key-file or --api-key-env, not both.")
        return _key_in(client.api_key_file)
    if client.api_key_env:
        if not env.get(client.api_key_env, "").strip():
            # Not named in the message, since people paste the key itself here.
            raise UsageError("The environment variable that --api-key-env names is not set.")
        return env[client.api_key_env].strip()
    keys = [*option_values(command, "--api-key"), *(env.get(name, "") for name in KEY_VARIABLES)]
    return next(filter(None, map(str.strip, keys)), "")


def _key_in(name: str) -> str:
    try:
        key = read_text(Path(name), _LONGEST_KEY).strip()
    except (OSError, ValueError) as error:
        # Not named, for the same reason as the variable above.
        why = getattr(error, "strerror", error)
        raise UsageError(f"The file that --api-key-file names can't be read: {why}.") from None
    if not key:
        raise UsageError(f"{name} must hold one API key.")
    return key
