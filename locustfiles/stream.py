"""Streamed chat and completions with logprobs, some dropped half-way.

locust -f locustfiles/stream.py -H http://127.0.0.1:8000 --server-log vllm.log
"""

from chaos.load.user import ChaosUser


class StreamUser(ChaosUser):
    workloads = {"chat": 3, "completions": 2}
