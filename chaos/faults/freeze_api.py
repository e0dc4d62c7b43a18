from chaos.faults.signals import Freeze


class FreezeApi(Freeze):
    name = "freeze-api"
    summary = "SIGSTOP an API server process, then SIGCONT."
    role = "api"
    excuses = ("stall", "unreachable")
