"""Users' own workloads, faults, checks and endpoints, from Python files."""

import importlib.util
import sys
import traceback
from collections.abc import Iterable
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from pathlib import Path

from chaos.util.errors import UsageError
from chaos.util.registry import UNNAMED


def load_plugins(files: Iterable[str]) -> None:
    """Import each file once. Its classes register themselves."""
    for file in files:
        path = Path(file).resolve()
        name = f"chaos_plugin_{sha256(bytes(path)).hexdigest()[:12]}"
        if name in sys.modules:
            continue
        if not path.is_file():
            raise UsageError(f"The plugin {file} is not a file.")
        loader = SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_loader(name, loader)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
            for kind in UNNAMED:
                if kind.__module__ == name and not kind.__subclasses__():
                    raise UsageError(f"{kind.__name__} needs a `name`, or it would never run.")
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise UsageError(f"The plugin {file} failed to load: {describe(error)}") from None


def describe(error: BaseException) -> str:
    """An exception in one line, with the place in the user's code or ours that raised it."""
    if isinstance(error, SyntaxError) and error.filename:
        # Its own text names the place.
        return f"{type(error).__name__}: {error}"
    package = str(Path(__file__).parent.parent)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[:1] != "<"]
    frames = [f for f in frames if not f.filename.startswith(package)] or frames
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"
