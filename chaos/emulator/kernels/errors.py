"""The ways in which the executor stops a launch. Log triage knows them by their names."""


class KernelError(RuntimeError):
    """The launch would fail on a GPU too."""


class IllegalMemoryAccessError(KernelError):
    """A kernel reached outside its tensor, or wrote into another request's row."""


class EmulatorLimitError(RuntimeError):
    """The emulator lacks something that a GPU has. This is no defect of vLLM's."""
