"""The connection to Grafana, and its failures in words."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from chaos.core.options import GRAFANA_TOKEN
from chaos.target.address import base_url
from chaos.util.errors import UsageError
from chaos.util.text import Redactor, printable, shorten


class GrafanaError(Exception):
    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status


class Grafana:
    def __init__(self, url: str, timeout: float) -> None:
        """Sends nothing. Raises UsageError for a URL or token that could never work."""
        # Imported late, since most runs have no Grafana.
        from grafana_client import GrafanaApi

        if "@" in url:
            raise UsageError(f"Grafana's URL holds a password. Set {GRAFANA_TOKEN} instead.")
        try:
            self.url = base_url(url)
        except UsageError as error:
            raise UsageError(f"Grafana's URL: {error}") from None
        token = os.environ.get(GRAFANA_TOKEN, "").strip()
        if not (token.isascii() and token.isprintable()):
            raise UsageError(f"{GRAFANA_TOKEN} holds a line break or is not plain ASCII.")
        self._redactor = Redactor([token])
        parts = urlsplit(self.url)
        self._api = GrafanaApi(
            token or None,
            host=parts.netloc,
            protocol=parts.scheme,
            url_path_prefix=f"{parts.path}/".lstrip("/"),
            timeout=timeout,
        )

    def ensure_folder(self, uid: str, title: str) -> None:
        try:
            with self._explained():
                _require("uid", self._api.folder.get_folder(uid))
        except GrafanaError as error:
            # Grafana says 403 of a missing folder to those who may not see every folder.
            if error.status not in (403, 404):
                raise
            with self._explained():
                _require("uid", self._api.folder.create_folder(title, uid))

    def save_dashboard(self, dashboard: dict[str, Any], folder_uid: str, message: str) -> str:
        """Returns its address."""
        body = {"dashboard": dashboard, "folderUid": folder_uid, "message": message}
        with self._explained():
            _require("uid", self._api.dashboard.update_dashboard(body | {"overwrite": True}))
        return f"{self.url}/d/{dashboard['uid']}"

    def annotate(self, since: float, until: float, tags: list[str], text: str) -> None:
        """For the whole organisation, so that any dashboard can ask for it by tag."""
        body = {"time": round(since * 1000), "timeEnd": round(until * 1000), "tags": tags}
        with self._explained():
            _require("id", self._api.client.POST("/annotations", json=body | {"text": text}))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            status = getattr(error, "status_code", None)
            message = shorten(printable(self._redactor.text(_why(error, status))), 400)
            raise GrafanaError(f"Grafana at {self.url}: {message}", status) from None


def _require(field: str, answer: object) -> None:
    """A login page also comes with status 200."""
    if not (isinstance(answer, dict) and field in answer):
        raise ValueError("The answer is not from Grafana's API. Check the URL and its sub-path.")


def _why(error: BaseException, status: int | None) -> str:
    if status in (401, 403):
        return f"{error}. Set {GRAFANA_TOKEN} to the token of a service account that may edit."
    # The outer layers of a network error only repeat the address.
    while not status and (cause := error.__cause__ or error.__context__):
        error = cause
    return str(error) or type(error).__name__
