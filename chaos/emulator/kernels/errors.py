"""The two ways in which the executor stops a launch. Log triage knows them by their names."""


class IllegalMemoryAccessError(RuntimeError):
    """A kernel reached outside its tensor, or wrote into another request's row."""


class EmulatorLimitError(RuntimeError):
    """The emulator lacks something that a GPU has. This is no defect of vLLM's."""
