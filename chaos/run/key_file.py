"""An API key that is rotated while the run goes on."""

from collections.abc import Callable
from contextlib import suppress

from chaos.config.endpoint import endpoint_for
from chaos.config.secrets import secrets_in_headers
from chaos.config.settings import Settings
from chaos.util import clock
from chaos.util.errors import UsageError

_LEAST_INTERVAL = 0.5


class KeyFile:
    def __init__(self, settings: Settings) -> None:
        # Each gets the new headers.
        self.listeners: list[Callable[[dict[str, str]], None]] = []
        self._settings = settings
        self._headers = settings.endpoint.headers
        self._read_at = 0.0

    def reread(self) -> bool:
        """Whether it held a new key. One that is being rewritten is left for the next 401."""
        settings, client = self._settings, self._settings.scenario.client
        if not client.api_key_file or clock.now() < self._read_at + _LEAST_INTERVAL:
            return False
        self._read_at = clock.now()
        with suppress(UsageError):
            endpoint = endpoint_for(settings.endpoint.url, client, [], {})
            if endpoint.headers != self._headers:
                self._headers = endpoint.headers
                settings.redactor.add(secrets_in_headers(endpoint.headers))
                for listener in self.listeners:
                    listener(endpoint.headers)
                return True
        return False
