import signal

from chaos.faults.signals import LethalSignal


class TermApi(LethalSignal):
    name = "term-api"
    summary = "SIGTERM an API server process, as a rolling update does."
    role = "api"
    number = signal.SIGTERM
    orderly = True
