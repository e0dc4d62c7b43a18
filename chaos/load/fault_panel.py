"""Buttons in Locust's web UI that fire a fault."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from flask import Blueprint, Response, jsonify, request
from locust.web import WebUI

from chaos import wire
from chaos.load.link import Link

_SCRIPT = Path(__file__).with_name("fault_panel.js")


def add_fault_panel(web_ui: WebUI, base_path: str, current_link: Callable[[], Link | None]) -> None:
    routes = Blueprint("chaos", __name__, url_prefix=f"{base_path}/chaos")
    guarded: Callable[[Any], Any] = web_ui.auth_required_if_enabled

    def buttons() -> list[wire.Button]:
        link = current_link()
        return link.plan.buttons if link and link.plan and not link.closed.is_set() else []

    @routes.get("/panel.js")
    def script() -> Response:
        return Response(_SCRIPT.read_bytes(), mimetype="text/javascript")

    def list_faults() -> Response:
        return jsonify(
            [{"name": b.fault, "summary": b.summary, "lethal": b.lethal} for b in buttons()]
        )

    def fire() -> tuple[Response, int]:
        # Only JSON, which a page of another site cannot post without the browser asking first.
        asked = request.get_json(silent=True)
        name, link = asked.get("name") if isinstance(asked, dict) else None, current_link()
        if not link or name not in [button.fault for button in buttons()]:
            return jsonify(error="No such fault can be fired now."), 400
        link.send(wire.FireAsked(str(name)))
        return jsonify(queued=name), 202

    routes.get("/faults")(guarded(list_faults))
    routes.post("/faults")(guarded(fire))

    @routes.after_app_request
    def add_script(response: Response) -> Response:
        if request.endpoint == "locust.index" and response.status_code == 200:
            tag = b'<script src="chaos/panel.js"></script></body>'
            before, found, after = response.get_data().rpartition(b"</body>")
            response.set_data(before + tag + after if found else after)
        return response

    assert web_ui.app is not None
    web_ui.app.register_blueprint(routes)
