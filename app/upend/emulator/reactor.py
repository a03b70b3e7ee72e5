"""Sockets on loopback, all served by the emulator's one loop."""

import select
import socket
from collections.abc import Callable
from contextlib import suppress

LOOPBACK = "127.0.0.1"
type RequestHandler = Callable[[socket.socket, bytearray], None]
"""Removes the complete requests from the front of a client's buffer, and replies to them."""


def send_bytes(client: socket.socket, data: bytes) -> None:
    with suppress(OSError):  # The next read detects the disconnection.
        client.sendall(data)


def pop_lines(received: bytearray) -> list[bytes]:
    *complete_lines, received[:] = bytes(received).split(b"\n")
    return complete_lines


class SocketReactor:
    def __init__(self) -> None:
        self._handlers: dict[socket.socket, Callable[[], None]] = {}
        self._unwatched_sockets: list[socket.socket] = []

    def open_udp_socket(self, on_ready: Callable[[], None] | None = None) -> socket.socket:
        """Without `on_ready`, the caller reads it when it chooses."""
        open_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        open_socket.bind((LOOPBACK, 0))
        open_socket.setblocking(False)
        if on_ready:
            self._handlers[open_socket] = on_ready
        else:
            self._unwatched_sockets.append(open_socket)
        return open_socket

    def open_tcp_listener(
        self, handle_requests: RequestHandler, on_disconnect: Callable[[socket.socket], None] = lambda _: None
    ) -> int:
        """Listen on a free port, and return it."""
        listener = socket.create_server((LOOPBACK, 0))

        def accept_client() -> None:
            client, received = listener.accept()[0], bytearray()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.settimeout(30)

            def read_client() -> None:
                with suppress(OSError):
                    if data := client.recv(1 << 16):
                        received.extend(data)
                        return handle_requests(client, received)
                on_disconnect(client)
                del self._handlers[client]
                client.close()

            self._handlers[client] = read_client

        self._handlers[listener] = accept_client
        return listener.getsockname()[1]

    def poll_sockets(self, timeout_s: float, extra_socket: socket.socket | None = None) -> None:
        """Wait until a socket or `extra_socket` is readable, and run the handlers of the former."""
        watched = [*self._handlers, extra_socket] if extra_socket else list(self._handlers)
        for open_socket in select.select(watched, [], [], timeout_s)[0]:
            if open_socket is not extra_socket:
                self._handlers[open_socket]()

    def close(self) -> None:
        for open_socket in (*self._handlers, *self._unwatched_sockets):
            open_socket.close()
