"""The dashboards as the text of their files."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.source import faults, health, overview

HOME = Path(__file__).parent.parent


def rendered() -> dict[str, str]:
    boards = {"overview": overview.build(), "faults": faults.build(), "health": health.build()}
    return {
        f"{name}.json": json.dumps(board, cls=JSONEncoder, indent=1, sort_keys=True) + "\n"
        for name, board in boards.items()
    }
