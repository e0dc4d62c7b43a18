"""What one writes first with Locust. It parses every chunk and checks nothing."""

import json
from pathlib import Path

from locust import HttpUser, task

BODY = json.loads(Path("body.jsonl").read_text())


class PlainUser(HttpUser):
    @task
    def stream(self):
        response = self.client.post("/v1/chat/completions", json=BODY, stream=True)
        for line in response.iter_lines():
            if line.startswith(b"data: {"):
                json.loads(line[6:])
