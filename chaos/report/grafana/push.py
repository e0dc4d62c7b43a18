"""Uploads the dashboards."""

import json
import re
from collections.abc import Collection, Iterator
from hashlib import sha256
from pathlib import Path

import chaos
from chaos.report.grafana.client import Grafana
from chaos.util.errors import UsageError

_LONGEST_UID = 40


def push(
    grafana: Grafana, files: Collection[Path], folder: str, datasource: str | None
) -> Iterator[tuple[str, str]]:
    """Yields the title and address of each as it is saved."""
    if not folder.strip():
        raise UsageError("--folder is empty.")
    if not files:
        raise UsageError("This installation holds no dashboards. Install vllm-chaos again.")
    uid = _uid_of(folder)
    grafana.ensure_folder(uid, folder)
    for file in files:
        dashboard = json.loads(file.read_bytes())
        for variable in dashboard["templating"]["list"]:
            if datasource and variable["type"] == "datasource":
                variable["current"] = {"text": datasource, "value": datasource}
        message = f"vllm-chaos {chaos.__version__}"
        yield dashboard["title"], grafana.save_dashboard(dashboard, uid, message)


def _uid_of(title: str) -> str:
    if re.fullmatch(rf"[\w-]{{1,{_LONGEST_UID}}}", title, re.ASCII):
        return title
    return f"vllm-chaos-{sha256(title.encode(errors='replace')).hexdigest()[:12]}"
