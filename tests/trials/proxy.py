"""A loopback proxy for PostgreSQL that cuts a connection at a chosen statement."""

import select
import socket
import threading
from contextlib import suppress


class CuttingProxy:
    def __init__(self, server):
        self._upstream = str(server.socket_dir / f".s.PGSQL.{server.port}")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._lock = threading.Lock()
        self._plan = None
        self.cuts = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def url_for(self, database):
        port = self._listener.getsockname()[1]
        return f"postgresql://postgres@127.0.0.1:{port}/{database}?sslmode=disable"

    def cut_at(self, text, *, arrives):
        """The next request with this text is lost, or if it `arrives`, its answer is."""
        self._plan = (text.encode(), arrives)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.socket(socket.AF_UNIX) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(self._upstream)
            doomed = False
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(1 << 20)
                if not data or (doomed and source is server):
                    return
                if source is client and (plan := self._take_plan(data)):
                    if not plan[1]:
                        return
                    doomed = True
                (server if source is client else client).sendall(data)

    def _take_plan(self, data):
        with self._lock:
            if not (plan := self._plan) or plan[0] not in data:
                return None
            self._plan = None
            self.cuts += 1
            return plan
