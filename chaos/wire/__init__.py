"""What the controller and the load tell each other."""

from chaos.wire.attempt import *
from chaos.wire.messages import *
from chaos.wire.profile import *
