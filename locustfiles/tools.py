"""Many agents at once: multi-turn tool calls in chat, and streamed Responses.

locust -f locustfiles/tools.py -H http://127.0.0.1:8000 --server-log vllm.log
"""

from chaos.load.user import ChaosUser


class AgentUser(ChaosUser):
    workloads = {"tools": 3, "responses": 1}
