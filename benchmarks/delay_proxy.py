"""A loopback port that leads to a Unix socket, and holds back each answer for a moment.

Only latency is added: bytes that are waiting never hold up those behind them. It uses threads and
select(), since asyncio's timers round up to a whole millisecond.
"""

import select
import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

_CHUNK = 256 * 1024


@contextmanager
def delay_proxy(socket_path: str, seconds: float) -> Iterator[int]:
    """Gives the port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=_accept, args=(listener, socket_path, seconds), daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def _accept(listener: socket.socket, socket_path: str, seconds: float) -> None:
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            Thread(target=_serve, args=(client, socket_path, seconds), daemon=True).start()


def _serve(client: socket.socket, socket_path: str, seconds: float) -> None:
    with client, socket.socket(socket.AF_UNIX) as server:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.connect(socket_path)
        answers = Thread(target=_relay_late, args=(server, client, seconds), daemon=True)
        answers.start()
        with suppress(OSError):
            while chunk := client.recv(_CHUNK):
                server.sendall(chunk)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)
        answers.join()


def _relay_late(source: socket.socket, sink: socket.socket, seconds: float) -> None:
    held: deque[tuple[float, bytes]] = deque()
    sources = [source]
    with suppress(OSError):
        while sources or held:
            wait = max(0, held[0][0] - time.monotonic()) if held else None
            if select.select(sources, [], [], wait)[0]:
                if chunk := source.recv(_CHUNK):
                    held.append((time.monotonic() + seconds, chunk))
                else:
                    sources.clear()
            while held and held[0][0] <= time.monotonic():
                sink.sendall(held.popleft()[1])
        sink.shutdown(socket.SHUT_RDWR)
