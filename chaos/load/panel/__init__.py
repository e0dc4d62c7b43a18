"""Our panel in Locust's web UI: the server, the causes, the faults and the verdict.

Locust's own extension points give a tab that is read only while its runner runs. So the panel is a
script that is added to the page, with routes of its own.
"""

import secrets
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from flask import Blueprint, Response, jsonify, request
from locust.runners import STATE_CLEANUP, STATE_RUNNING, STATE_STOPPING
from locust.web import WebUI

from chaos import wire
from chaos.load.link import Link

_HERE, _UPLOT = files(__name__), files("chaos.report") / "page" / "uplot"
_ASSETS = {
    "panel.js": ("text/javascript", _UPLOT / "uPlot.iife.min.js", _HERE / "panel.js"),
    "panel.css": ("text/css", _UPLOT / "uPlot.min.css", _HERE / "panel.css"),
}
_TAGS = b'<link rel="stylesheet" href="chaos/panel.css"><script src="chaos/panel.js"></script>'
_STATISTICS = "locust.request_stats"


class Panel:
    """It shows the latest run only."""

    def __init__(self, web_ui: WebUI, base_path: str) -> None:
        # Both are set once Start has led to the one or the other.
        self.link: Link | None = None
        self.error = ""
        # Empty before the first Start. It is random, so that no old link shows a new report.
        self._run_id = ""
        self._cached_for = ("", "")
        assert web_ui.app is not None
        self._app, self._environment = web_ui.app, web_ui.environment
        guarded: Callable[[Any], Any] = web_ui.auth_required_if_enabled
        routes = Blueprint("chaos", __name__, url_prefix=f"{base_path}/chaos")
        routes.get("/<any('panel.js', 'panel.css'):name>")(_asset)
        routes.get("/run")(guarded(self._state))
        routes.post("/faults")(guarded(self._fire))
        routes.get("/reports/<run_id>")(guarded(self._report))
        routes.after_request(_for_this_site_only)
        routes.before_app_request(self._drop_stale_statistics)
        routes.after_app_request(self._amend)
        self._app.register_blueprint(routes)

    def begin_run(self) -> None:
        self.link, self.error, self._run_id = None, "", secrets.token_hex(8)

    def _buttons(self) -> list[wire.Button]:
        link = self.link
        is_open = link and not (link.is_stopping or link.result or link.closed.is_set())
        return link.plan.buttons if is_open and link and link.plan else []

    def _state(self) -> Response:
        if self.link:
            self.link.renew_view()
        # Another run may have begun meanwhile.
        link = self.link
        view, result = (link.view, link.result) if link else (None, None)
        error = link.error if link else self.error
        if link and link.closed.is_set() and not (result or error):
            error = "The run ended without a verdict. The terminal that runs Locust says why."
        # With no controller, what it last said is out of date.
        view = None if error else view
        has_report = result and result.report
        state = {
            "run": self._run_id,
            "error": error,
            "is_stopping": bool(link and link.is_stopping),
            "view": view,
            "assessment": result.assessment if result else view and view.assessment,
            "folder": result and result.folder,
            "report": f"reports/{self._run_id}" if has_report else None,
            "buttons": self._buttons(),
        }
        return Response(msgspec.json.encode(state), mimetype="application/json")

    def _fire(self) -> tuple[Response, int]:
        # Only JSON, which a page of another site cannot post without the browser asking first.
        asked = request.get_json(silent=True)
        name = asked.get("name") if isinstance(asked, dict) else None
        if not self.link or name not in [button.fault for button in self._buttons()]:
            return jsonify(error="No such fault can be fired now."), 400
        self.link.send(wire.FireAsked(str(name)))
        return jsonify(queued=name), 202

    def _report(self, run_id: str) -> Response:
        result = self.link.result if self.link else None
        if run_id != self._run_id or not (result and result.report):
            return _not_found("Only the latest run's report is served. See the run folders.")
        try:
            return Response(Path(result.report).read_bytes(), mimetype="text/html")
        except OSError as error:
            return _not_found(f"Can't read the report: {error.strerror}.")

    def _drop_stale_statistics(self) -> None:
        """The page stops asking once it reads "stopped", so it must not get that from a cache."""
        runner = self._environment.runner
        if request.endpoint == _STATISTICS and runner:
            before, self._cached_for = self._cached_for, (self._run_id, runner.state)
            if before != self._cached_for:
                self._app.view_functions[_STATISTICS].clear_cache()  # type: ignore[union-attr]

    def _amend(self, response: Response) -> Response:
        if request.endpoint == "locust.index" and response.status_code == 200:
            before, found, after = response.get_data().rpartition(b"</body>")
            response.set_data(before + _TAGS + found + after if found else after)
        elif request.endpoint == _STATISTICS and isinstance(report := response.json, dict):
            # The page shows RUNNING from Start on, and ignores a reply that equals the last one.
            report["chaos_run"] = self._run_id
            # It also stops asking in these states, and would stay in them.
            if report["state"] in (STATE_CLEANUP, STATE_STOPPING):
                report["state"] = STATE_RUNNING
            response.set_data(self._app.json.dumps(report))
        return response


def _not_found(why: str) -> Response:
    """Locust's login would turn an exception into a page with status 200."""
    return Response(why, 404, mimetype="text/plain")


def _asset(name: str) -> Response:
    mimetype, library, own = _ASSETS[name]
    return Response(library.read_bytes() + b"\n" + own.read_bytes(), mimetype=mimetype)


def _for_this_site_only(response: Response) -> Response:
    """Locust lets a page of any site read its replies and post JSON, unless this is set."""
    response.access_control_allow_origin = request.host_url.rstrip("/")
    response.cache_control.no_store = True
    return response
