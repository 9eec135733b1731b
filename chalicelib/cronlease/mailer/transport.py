"""POSTs to one URL: no retries, no redirects, one total deadline, and proof of what was unsent."""

import os
import ssl
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from requests import PreparedRequest, Request, Response
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.exceptions import HTTPError

from cronlease.mailer.sockets import Exchange, Resolver, TimedConnection, TimedTLSConnection

LARGEST_ANSWER = 64 * 1024
# A request that meets the server closing an idle connection fails ambiguously. Reconnect instead.
LONGEST_IDLE_SECONDS = 4.0


class Answer(NamedTuple):
    status: int
    body: bytes


class NotSent(Exception):
    """No byte of the request was written."""


class NoAnswer(Exception):
    """The server may have read the request."""


class Transport:
    """Thread-safe: each request borrows a line, and there are as many lines as callers at once."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self._request = Request("POST", url, headers=dict(headers)).prepare()
        self._timeout = timeout
        parts = urlsplit(url)
        # One context for all lines, since loading the certificates costs more than a request.
        self._tls = _tls_context() if parts.scheme == "https" else None
        self._resolver = Resolver(parts.hostname or "", parts.port or (443 if self._tls else 80))
        self._idle: deque[_Line] = deque()
        self._closed = False

    def post(self, body: bytes) -> Answer:
        """The answer, cut off at LARGEST_ANSWER. Raises NotSent or NoAnswer."""
        line = self._borrow()
        line.exchange.begin(self._timeout)
        try:
            answer = line.post(body)
        except (OSError, HTTPError, ValueError) as error:
            line.close()
            failure = NoAnswer if line.exchange.written else NotSent
            raise failure(self._describe(error)) from error
        self._idle.append(line)
        if self._closed:
            self.close()
        return answer

    def close(self) -> None:
        """Requests in flight may finish, and their connections close when they do."""
        self._closed = True
        while line := self._take_idle():
            line.close()

    def _borrow(self) -> "_Line":
        while line := self._take_idle():
            if time.monotonic() - line.last_used < LONGEST_IDLE_SECONDS:
                return line
            line.close()
        return _Line(self._request.copy(), self._resolver, self._tls)

    def _take_idle(self) -> "_Line | None":
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _describe(self, error: BaseException) -> str:
        """Only our own words and the system's: other errors may quote what the server sent."""
        cause: BaseException | None = error
        while cause:
            if isinstance(cause, TimeoutError):
                return f"timed out after {self._timeout:g} s"
            if isinstance(cause, ssl.SSLCertVerificationError):
                return f"untrusted certificate: {cause.verify_message}"
            if isinstance(cause, ssl.SSLError):
                return "TLS failed"
            if isinstance(cause, OSError) and cause.strerror:
                return cause.strerror.lower()
            cause = cause.__cause__ or cause.__context__
        return "the connection broke"


class _Line(HTTPAdapter):
    """An adapter tied to one connection, which spares it the lookups made for each request."""

    def __init__(
        self, request: PreparedRequest, resolver: Resolver, tls: ssl.SSLContext | None
    ) -> None:
        super().__init__(max_retries=0)
        self.exchange = Exchange(resolver)
        self.last_used = 0.0
        self._request = request
        self._path = request.path_url
        self._pool: HTTPConnectionPool
        if tls:
            self._pool = HTTPSConnectionPool(resolver.host, resolver.port, ssl_context=tls)
            self._pool.ConnectionCls = TimedTLSConnection
        else:
            self._pool = HTTPConnectionPool(resolver.host, resolver.port)
            self._pool.ConnectionCls = TimedConnection
        self._pool.conn_kw["exchange"] = self.exchange

    def post(self, body: bytes) -> Answer:
        self._request.body = body
        self._request.headers["Content-Length"] = str(len(body))
        raw = self.send(self._request, stream=True).raw
        try:
            return Answer(raw.status, raw.read(LARGEST_ANSWER))
        finally:
            if not raw.isclosed():  # The unread rest would pass for the next request's answer.
                raw.close()
                raw.release_conn()
            self._request.body = None
            self.last_used = time.monotonic()

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> HTTPConnectionPool:
        return self._pool

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """The shared context verifies; the default would load the certificates into it again."""

    def request_url(self, *args: Any, **kwargs: Any) -> str:
        return self._path

    def build_response(self, req: PreparedRequest, resp: Any) -> Response:
        response = Response()
        response.raw = resp
        return response

    def close(self) -> None:
        self._pool.close()


def _tls_context() -> ssl.SSLContext:
    trusted = os.environ.get("REQUESTS_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH
    if Path(trusted).is_dir():
        return ssl.create_default_context(capath=trusted)
    return ssl.create_default_context(cafile=trusted)
