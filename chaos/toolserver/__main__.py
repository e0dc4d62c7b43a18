"""The tool server as a soak starts it: on loopback, with the port as its argument."""

import sys

from chaos.toolserver.serve import serve
from chaos.util.errors import UsageError

try:
    serve("127.0.0.1", int(sys.argv[1]))
except UsageError as error:
    sys.exit(str(error))
