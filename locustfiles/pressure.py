"""Long prompts, bursts and one-token floods beside ordinary streams.

locust -f locustfiles/pressure.py -H http://127.0.0.1:8000 --server-log vllm.log
"""

from chaos.load.user import ChaosUser


class PressureUser(ChaosUser):
    workloads = {"pressure": 3, "chat": 1}
