"""`vllm-chaos init`."""

from pathlib import Path
from typing import Annotated

import typer

from chaos.util.errors import UsageError
from chaos.util.text import printable

_WORKFLOW = "vllm-soak.yml"


def init(
    folder: Annotated[Path, typer.Argument(help="Where to put them.")] = Path(),
) -> None:
    """Write a commented scenario, the locustfiles, dashboards and deploy/ into a folder.

    Files that exist are kept. Only deploy/vllm-chaos.tar.gz, the copy of this installation from
    which the image is built, is renewed.
    """
    from chaos.cli.source_archive import ARCHIVE, FOR_USERS, PACKAGE, project_files, source_archive

    sources = project_files(*FOR_USERS)
    sources[Path(".github/workflows", _WORKFLOW)] = sources.pop(Path("deploy/github", _WORKFLOW))
    sources[Path("scenario.toml")] = PACKAGE / "cli" / "example_scenario.toml"
    for name, source in sources.items():
        _write(folder / name, source.read_bytes())
    _write(folder / "deploy/.gitignore", b"# It may hold HF_TOKEN.\n.env\n")
    _write(folder / ARCHIVE, source_archive(), renew=True)


def _write(target: Path, content: bytes, renew: bool = False) -> None:
    try:
        if target.exists() and not renew:
            print(printable(f"Kept {target}, which exists."))
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    except OSError as error:
        raise UsageError(f"Can't write {target}: {error.strerror}.") from None
    print(printable(f"Wrote {target}"))
