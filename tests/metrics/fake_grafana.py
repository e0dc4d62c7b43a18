"""The four routes that we use, held to Grafana's HTTP API documentation."""

import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

TOKEN = "glsa_made-up-for-tests"
UID = re.compile(r"[A-Za-z0-9_-]{1,40}")


class FakeGrafana(ThreadingHTTPServer):
    def __init__(self, sub_path):
        super().__init__(("127.0.0.1", 0), Handler)
        self.sub_path = sub_path
        self.url = f"http://127.0.0.1:{self.server_port}{sub_path}"
        self.folders, self.dashboards, self.annotations = {}, {}, []
        # A status and a page to answer everything with, or "silence".
        self.trouble = None
        self.is_closing = Event()

    def answer(self, route, body):
        if found := re.fullmatch("GET /api/folders/(.+)", route):
            folder = self.folders.get(found[1])
            return (200, folder) if folder else (404, {"message": "folder not found"})
        routes = {
            "POST /api/folders": self._create_folder,
            "POST /api/dashboards/db": self._save_dashboard,
            "POST /api/annotations": self._annotate,
        }
        return routes[route](body) if route in routes else (404, {"message": "Not found"})

    def _create_folder(self, body):
        if not (body.get("title") and UID.fullmatch(body["uid"])):
            return 400, {"message": "bad request data"}
        if body["uid"] in self.folders:
            return 409, {"message": "a folder with the same uid already exists"}
        self.folders[body["uid"]] = body
        return 200, body

    def _save_dashboard(self, body):
        board = body["dashboard"]
        if not (board.get("title") and UID.fullmatch(board["uid"])):
            return 400, {"message": "bad request data"}
        if body.get("folderUid") not in self.folders:
            return 400, {"message": "folder not found"}
        if board.get("id") is not None:
            return 404, {"message": "Dashboard not found"}
        if board["uid"] in self.dashboards and not body.get("overwrite"):
            return 412, {"message": "It has been changed.", "status": "version-mismatch"}
        self.dashboards[board["uid"]] = body
        return 200, {"uid": board["uid"], "status": "success"}

    def _annotate(self, body):
        has_times = all(isinstance(body.get(name, 0), int) for name in ("time", "timeEnd"))
        if not (body.get("text") and has_times):
            return 400, {"message": "bad request data"}
        self.annotations.append(body)
        return 200, {"message": "Annotation added", "id": len(self.annotations)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        grafana = self.server
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if grafana.trouble == "silence":
            grafana.is_closing.wait()
        elif grafana.trouble:
            self._send(*grafana.trouble, "text/html")
        elif self.headers.get("Authorization") != f"Bearer {TOKEN}":
            self._send(401, json.dumps({"message": "Invalid API key"}))
        elif not self.path.startswith(grafana.sub_path):
            self._send(404, "Not found", "text/plain")
        else:
            route = f"{self.command} {self.path.removeprefix(grafana.sub_path)}"
            status, answer = grafana.answer(route, json.loads(data or "{}"))
            self._send(status, json.dumps(answer))

    do_POST = do_GET  # noqa: N815

    def _send(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def fake_grafana(sub_path=""):
    with FakeGrafana(sub_path) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.is_closing.set()
            server.shutdown()
