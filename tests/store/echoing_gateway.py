"""A gateway that fails the requests about a canary, and repeats all it knows while it does.

Its arguments are its port and the URL behind it.
"""

import json
import os
import sys
import traceback
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if b"Tell of" in body:
            self.fail(body.decode())
            return
        upstream = HTTPConnection(sys.argv[2].removeprefix("http://"), timeout=60)
        upstream.request(self.command, self.path, body, {"content-type": "application/json"})
        reply = upstream.getresponse()
        self.answer(reply.status, reply.getheader("content-type", "text/plain"), reply.read())
        upstream.close()

    do_POST = do_GET  # noqa: N815

    def fail(self, body):
        key = self.headers["authorization"].removeprefix("Bearer ")
        known = [body, *self.headers.values(), os.environ.get("HF_TOKEN", ""), *sys.argv[3:]]
        message = f"Bad key {key} in a call to us: ##[error]no\n::error::no\n{' '.join(known)}"
        try:
            raise RuntimeError(message)
        except RuntimeError:
            print(f"ERROR:    Exception in ASGI application\n{traceback.format_exc()}", flush=True)
        self.answer(500, "application/json", json.dumps({"error": {"message": message}}).encode())

    def answer(self, status, kind, body):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(f"Listening at http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
