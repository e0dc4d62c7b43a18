"""A TCP proxy on loopback. As a script it is a router: give it a port and a file of URLs."""

import socket
import socketserver
import sys
import threading
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit


def copy(source, sink, is_broken=lambda: False):
    with suppress(OSError):
        while (data := source.recv(65536)) and not is_broken():
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def one_reply(server, client):
    """Makes the client connect anew for its next request, so that each is routed by itself."""
    with suppress(OSError):
        client.sendall(server.recv(65536).replace(b"\r\n", b"\r\nconnection: close\r\n", 1))
    copy(server, client)


@contextmanager
def proxy(*ports, up=copy, down=copy, port=0, listing=None):
    """Yields its URL. It gives each connection to the next of `ports` that accepts it.

    `up(client, server)` and `down(server, client)` carry the bytes. `listing` is a file of URLs
    in place of `ports`, which is read for each connection.
    """
    turns = count()

    def connect():
        first = next(turns)
        known = ports or [port_of(url) for url in listing.read_text().split()]
        for turn in range(first, first + len(known)):
            with suppress(OSError):
                return socket.create_connection(("127.0.0.1", known[turn % len(known)]))
        raise ConnectionRefusedError

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), connect() as server:
                threading.Thread(target=up, args=(self.request, server), daemon=True).start()
                down(server, self.request)

    class Listener(socketserver.ThreadingTCPServer):
        daemon_threads = allow_reuse_address = True
        request_queue_size = 128

    with Listener(("127.0.0.1", port), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()


def port_of(url):
    return urlsplit(url).port


if __name__ == "__main__":
    with proxy(down=one_reply, port=int(sys.argv[1]), listing=Path(sys.argv[2])):
        threading.Event().wait()
