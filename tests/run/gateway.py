"""A buffering reverse proxy that misbehaves on request."""

import http.client
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def gateway(port, intercept=lambda path: None):
    """Yields its URL. `intercept` may wait, or return a status to answer with.

    It holds requests while nothing listens on `port`.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, kind, reply = intercept(self.path), "text/html", b"<h1>Sorry</h1>"
            for _ in range(0 if status else 600):
                try:
                    status, kind, reply = self.forward(body)
                    break
                except (OSError, http.client.HTTPException):
                    time.sleep(0.1)
            self.send_response(status or 502)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def forward(self, body):
            upstream = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            try:
                upstream.request(self.command, self.path, body, dict(self.headers))
                response = upstream.getresponse()
                return response.status, response.getheader("content-type", ""), response.read()
            finally:
                upstream.close()

        def handle(self):
            with suppress(OSError):
                super().handle()

        def log_message(self, *_):
            pass

        do_GET = do_POST = handle_any  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
