"""What a scheduled fault can act on."""

from dataclasses import dataclass
from random import Random

from chaos.target.api import ServerApi
from chaos.target.guardian import Guardian
from chaos.target.server import Server


@dataclass(frozen=True)
class Reach:
    server: Server
    api: ServerApi
    # Entrust it with the undoing of anything that would outlast us.
    guardian: Guardian
    # Seeded for each firing.
    rng: Random
