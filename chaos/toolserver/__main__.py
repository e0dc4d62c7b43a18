"""The tool server as a soak starts it: on loopback, with the port as its argument."""

import sys

from chaos.errors import UsageError
from chaos.toolserver.serve import serve

try:
    serve("127.0.0.1", int(sys.argv[1]))
except UsageError as error:
    sys.exit(str(error))
