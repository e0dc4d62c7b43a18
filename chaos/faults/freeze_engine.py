from chaos.faults.signals import Freeze


class FreezeEngine(Freeze):
    name = "freeze-engine"
    summary = "SIGSTOP an EngineCore process, then SIGCONT."
    role = "engine"
