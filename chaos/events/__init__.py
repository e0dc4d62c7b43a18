"""What happened. Checks see only these: the journal's records, and the outages that they show."""

from chaos.events.base import *
from chaos.events.faults import *
from chaos.events.fleet import *
from chaos.events.load import *
from chaos.events.outages import *
from chaos.events.run import *
from chaos.events.server import *
