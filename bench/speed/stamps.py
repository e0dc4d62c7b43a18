"""Both sides' times for each stream, on one clock.

As a program it is the mock, noting when it writes. As a plugin it notes what the load measured.
"""

import atexit
import json
import sys
import time
from pathlib import Path


def stamp_mock():
    from chaos.mock.job import Job

    write, stamps = Job._write, {}

    def stamped_write(job, frames):
        stamps.setdefault(job.generation.id, []).append(time.monotonic())
        write(job, frames)

    Job._write = stamped_write
    atexit.register(lambda: Path("written.json").write_text(json.dumps(stamps)))


def stamp_load():
    from chaos.load.exchange import Exchange
    from chaos.load.traffic import Traffic

    upload, record, stamps = Exchange._upload, Traffic._record, {}

    def stamped_upload(exchange, head, body):
        # Not afterwards: the send wakes the mock, which may take our core for a while.
        exchange.left_at = time.monotonic()
        upload(exchange, head, body)

    def stamped_record(traffic, attempt, exchange, **rest):
        reader = exchange.response.reader
        if attempt.end == "complete":
            asked, tokens = exchange.asked_at, reader.token_times
            is_counted = traffic.lag.latencies(asked, exchange.submitted, tokens)[0] is not None
            stamps[reader.response_id] = is_counted, asked, exchange.left_at, tokens
        record(traffic, attempt, exchange, **rest)

    Exchange._upload, Traffic._record = stamped_upload, stamped_record
    atexit.register(lambda: Path("read.json").write_text(json.dumps(stamps)))


if __name__ == "__main__":
    from chaos.mock.__main__ import main

    stamp_mock()
    sys.exit(main())
elif "chaos.load.traffic" in sys.modules:
    stamp_load()
