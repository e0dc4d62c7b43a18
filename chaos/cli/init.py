"""`vllm-chaos init`."""

from pathlib import Path
from typing import Annotated

import typer

from chaos.errors import UsageError
from chaos.text import printable

_PACKAGE = Path(__file__).parent.parent


def init(
    folder: Annotated[Path, typer.Argument(help="Where to put them.")] = Path(),
) -> None:
    """Write the locustfiles and a commented scenario into a folder."""
    # A wheel carries them inside the package; a checkout has them beside it.
    home = _PACKAGE if (_PACKAGE / "locustfiles").is_dir() else _PACKAGE.parent
    sources = {path.relative_to(home): path for path in sorted(home.glob("locustfiles/*.py"))}
    sources[Path("scenario.toml")] = _PACKAGE / "cli" / "example_scenario.toml"
    for name, source in sources.items():
        target = folder / name
        try:
            if target.exists():
                print(printable(f"Kept {target}, which exists."))
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
        except OSError as error:
            raise UsageError(f"Can't write {target}: {error.strerror}.") from None
        print(printable(f"Wrote {target}"))
