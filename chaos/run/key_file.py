"""An API key that is rotated while the run goes on."""

from collections.abc import Callable
from contextlib import suppress

from chaos import clock, wire
from chaos.config.endpoint import endpoint_for
from chaos.config.secrets import secrets_in_headers
from chaos.config.settings import Settings
from chaos.errors import UsageError
from chaos.target.api import ServerApi

_LEAST_INTERVAL = 0.5


class KeyFile:
    def __init__(
        self, settings: Settings, api: ServerApi, tell_load: Callable[[wire.NewHeaders], None]
    ) -> None:
        self._settings = settings
        self._api = api
        self._tell_load = tell_load
        self._headers = settings.endpoint.headers
        self._read_at = 0.0

    def reread(self) -> bool:
        """Whether it held a new key. One that is being rewritten is left for the next 401."""
        settings = self._settings
        if clock.now() < self._read_at + _LEAST_INTERVAL:
            return False
        self._read_at = clock.now()
        with suppress(UsageError):
            endpoint = endpoint_for(self._api.url, settings.scenario.client, [], {})
            if endpoint.headers != self._headers:
                self._headers = endpoint.headers
                settings.redactor.add(secrets_in_headers(endpoint.headers))
                self._api.set_headers(endpoint.headers)
                self._tell_load(wire.NewHeaders(endpoint.headers))
                return True
        return False
