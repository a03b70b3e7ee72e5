"""Hands frames to `hardware.cameras.emulated.EmulatedCamera`."""

import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress

from upend.hardware.cameras.emulated import FRAME_REQUEST, encode_frame
from upend.perception.tracking.frame import CameraFrame


class CameraServer:
    """Listens on 127.0.0.1 from construction until `close`, on threads of its own.

    `get_frame` is called once per request and never concurrently, so rendering is on demand.
    Where it returns None the request goes unanswered, as from an unplugged camera.
    """

    def __init__(self, get_frame: Callable[[], CameraFrame | None], port: int = 0) -> None:
        render_lock, closed_event = threading.Lock(), threading.Event()

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with suppress(ConnectionError):
                    while self.request.recv(1) == FRAME_REQUEST and not closed_event.is_set():
                        with render_lock:
                            frame = get_frame()
                        if frame is not None:
                            self.request.sendall(encode_frame(frame))

        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = daemon_threads = True

        self._closed_event, self._server = closed_event, Server(("127.0.0.1", port), Handler)
        self.port: int = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self._closed_event.set()
        self._server.shutdown()
        self._server.server_close()
