"""A server on this machine that plays a stream's part."""

import socket
import threading
from contextlib import contextmanager, suppress


@contextmanager
def serving(*handlers):
    """Hands each connection to the next handler, then stops. Yields `host:port`."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def run():
            with server, suppress(OSError):
                for handler in handlers:
                    with server.accept()[0] as connection, suppress(OSError):
                        handler(connection)

        address = f"127.0.0.1:{server.getsockname()[1]}"
        threading.Thread(target=run, daemon=True).start()
        yield address


def send(data, then=lambda: None):
    return lambda connection: (connection.sendall(data), then())
