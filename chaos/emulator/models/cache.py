"""Where made models are kept."""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import hf_hub_download

from ..names import TINY_MODELS

_CONFIG = "config.json"


class ModelError(Exception):
    """A model can't be made or run."""


@dataclass(frozen=True)
class ModelSource:
    """A model on the hub or in a folder."""

    name: str
    revision: str | None = None
    trust_remote_code: bool = False

    def load(self, auto_class: Any) -> Any:
        return auto_class.from_pretrained(
            self.name, revision=self.revision, trust_remote_code=self.trust_remote_code
        )

    def config(self) -> Any:
        """None if transformers can't read it. vLLM may, or will say what is wrong."""
        try:
            return self.load(transformers.AutoConfig)
        except Exception:
            return None

    def identity(self) -> str:
        """Changes when a file of a local model does, or a hub model gets a new commit."""
        if not Path(self.name).is_dir():
            try:  # The commit is a part of this path.
                return repr((self, hf_hub_download(self.name, _CONFIG, revision=self.revision)))
            except Exception as error:
                raise ModelError(
                    f"{self.name} is no folder, none of {', '.join(TINY_MODELS)}, "
                    f"and the hub gave no {_CONFIG} for it: {error}"
                ) from error
        files = sorted(filter(Path.is_file, Path(self.name).glob("*.*")))
        return repr((self, [(str(file.resolve()), file.stat().st_mtime_ns) for file in files]))


def cached(label: str, identity: str, make: Callable[[Path], None]) -> Path:
    """The folder that `make` filled, now or earlier. It appears whole or not at all."""
    code = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    digest = hashlib.sha256(code + repr((label, identity, transformers.__version__)).encode())
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vllm-chaos", "models")
    folder = home / f"{re.sub(r'[^A-Za-z0-9]+', '-', label)[-60:]}-{digest.hexdigest()[:12]}"
    if folder.is_dir():
        return folder
    print(f"vllm-chaos emulator: making {label} in {folder}", file=sys.stderr, flush=True)
    try:
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home, prefix=".making-") as scratch:
            made = Path(scratch, "model")
            made.mkdir()
            make(made)
            made.rename(folder)
    except Exception as error:
        if not folder.is_dir():  # Else another server made it at the same time.
            cause = error if isinstance(error, ModelError) else f"{type(error).__name__}: {error}"
            raise ModelError(f"Can't make {label}: {cause}") from error
    return folder
