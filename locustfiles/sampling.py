"""Unusual sampling parameters and structured output in one batch, with compared twins.

locust -f locustfiles/sampling.py -H http://127.0.0.1:8000 --server-log vllm.log
"""

from chaos.load.user import ChaosUser


class SamplingUser(ChaosUser):
    workloads = {"sampling": 3, "structured": 2, "twins": 1}
