"""The controller as Locust starts it, with the number of their shared socket."""

import socket
import sys

from chaos import wire
from chaos.run.entry import run_soak
from chaos.util.exit_status import exit_on_error

channel = socket.socket(fileno=int(sys.argv[1]))
channel.setblocking(True)
inbox = wire.controller_inbox()
messages: list[wire.ToController] = []
# Byte by byte, so that whatever follows the first message stays in the socket.
while not messages and (data := channel.recv(1)):
    messages = inbox.feed(data)
if messages and isinstance(messages[0], wire.Begin):
    with exit_on_error():
        sys.exit(run_soak(messages[0].options, channel))
