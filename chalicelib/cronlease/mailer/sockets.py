"""Connections on which name lookup, handshake, upload and answer all share one deadline.

A socket's timeout starts afresh with each operation, so an answer that arrives a byte at a time
never trips it. Here every operation is given only the time that is left.
"""

import io
import socket
import threading
import time
from concurrent.futures import Future
from typing import Any

from urllib3.connection import HTTPConnection, HTTPSConnection

_SLACK = 0.01


class Resolver:
    """Looks a host up once, in a thread, because getaddrinfo takes no timeout."""

    def __init__(self, host: str, port: int) -> None:
        self.host = host
        self.port = port
        self._lock = threading.Lock()
        self._lookup: Future[list[str]] | None = None

    def addresses(self, timeout: float) -> list[str]:
        with self._lock:
            lookup = self._lookup
            if lookup is None or (lookup.done() and lookup.exception()):
                lookup = self._lookup = Future()
                threading.Thread(target=self._look_up, args=(lookup,), daemon=True).start()
        return lookup.result(timeout)

    def _look_up(self, lookup: Future[list[str]]) -> None:
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            lookup.set_exception(error)
        else:
            lookup.set_result([str(address[0]) for *_, address in found])


class Exchange:
    """The request now on a connection: its deadline, and whether any of it may have left."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._deadline = 0.0
        self.written = False

    def begin(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout
        self.written = False

    def time_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return left

    def limit(self, sock: socket.socket) -> None:
        """Setting a timeout is a system call, so one that is nearly right is left as it is."""
        left = self.time_left()
        if abs((sock.gettimeout() or 0) - left) > left * _SLACK:
            sock.settimeout(left)

    def connect(self) -> socket.socket:
        *others, last = self._resolver.addresses(self.time_left())
        for address in others:
            try:
                # Half, so that one silent address leaves time for the next.
                return self._connect_to(address, self.time_left() / 2)
            except OSError:
                continue
        return self._connect_to(last, self.time_left())

    def _connect_to(self, address: str, timeout: float) -> socket.socket:
        sock = socket.create_connection((address, self._resolver.port), timeout)
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.settimeout(self.time_left())  # A TLS handshake counts as one operation.
        except OSError:
            sock.close()
            raise
        return sock


class TimedConnection(HTTPConnection):
    def __init__(self, *args: Any, exchange: Exchange, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._exchange = exchange

    def _new_conn(self) -> socket.socket:
        return self._exchange.connect()

    def connect(self) -> None:
        super().connect()
        self.sock = _TimedSocket(self.sock, self._exchange)


class TimedTLSConnection(TimedConnection, HTTPSConnection):
    """Wrapped after the handshake, so a handshake that fails has written nothing."""


class _TimedSocket:
    """As much of a socket as http.client and urllib3 use."""

    def __init__(self, sock: socket.socket, exchange: Exchange) -> None:
        self._sock = sock
        self._exchange = exchange
        self.fileno = sock.fileno
        self.close = sock.close
        self._head: bytes | None = None

    def settimeout(self, timeout: float | None) -> None:
        """Ignored: the deadline sets it before each operation."""

    def sendall(self, data: bytes) -> None:
        """Called twice for a request. The head waits for the body, which saves a system call."""
        if self._head is None:
            self._head = data
            return
        unsent, self._head = memoryview(self._head + data), None
        while unsent:
            self._exchange.limit(self._sock)
            self._exchange.written = True
            unsent = unsent[self._sock.send(unsent) :]

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_TimedReader(self._sock, self._exchange))


class _TimedReader(io.RawIOBase):
    def __init__(self, sock: socket.socket, exchange: Exchange) -> None:
        self._sock = sock
        self._exchange = exchange
        # http.client closes the socket before it reads a last answer; a file keeps it open.
        self._file = sock.makefile("rb", buffering=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._exchange.limit(self._sock)
        return self._file.readinto(buffer)

    def close(self) -> None:
        self._file.close()
        super().close()
