"""The parts of which `repro.py` is put together. They use the standard library alone."""
