"""Responses recorded from vLLM 0.35.0 with the stand-in worker, by name."""

import json
from pathlib import Path

_LINES = Path(__file__).with_suffix(".jsonl").read_bytes().splitlines()
RECORDED = {
    row["name"]: (row["path"], row["body"], row["response"].encode())
    for row in map(json.loads, _LINES)
}
