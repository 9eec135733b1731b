"""HTTP requests to one server: no retries, no redirects, and one deadline for each."""

import json
import math
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection

from cronlease.mailer.connections import Attempt, ConnectionPool

LARGEST_ANSWER = 64 * 1024


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str] = {}

    @property
    def retry_after(self) -> float | None:
        return seconds_until(self.headers.get("Retry-After", ""))

    def json_object(self) -> dict[str, object]:
        """The body's JSON object, or an empty one if the body is anything else."""
        try:
            parsed = json.loads(self.body)
        except (ValueError, RecursionError):
            return {}
        return parsed if isinstance(parsed, dict) else {}


class Transport:
    """Thread-safe. The connections stay open until it is closed."""

    def __init__(self, url: str, timeout: float, tls: Callable[[], ssl.SSLContext]) -> None:
        """`tls` is called only for an https URL, since loading certificates takes a while."""
        self._url = url.rstrip("/")
        context = tls() if urlsplit(url).scheme == "https" else None
        self._pool = ConnectionPool(lambda: _OpenAdapter(url, timeout, context), timeout)

    def request(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Answer:
        """The answer, cut off at LARGEST_ANSWER. Raises NotSent or NoAnswer."""
        request = PreparedRequest()
        request.method, request.url, request.body = method.upper(), self._url + path, body
        request.headers = CaseInsensitiveDict({"User-Agent": "cronlease", **headers})
        request.prepare_content_length(body)

        def talk(adapter: _OpenAdapter, attempt: Attempt) -> Answer:
            adapter.connection.attempt = attempt
            with closing(adapter.send(request, stream=True).raw) as raw:
                content = raw.read(LARGEST_ANSWER)
                if not raw.isclosed():
                    raw.read(1)  # This raises if the answer was cut short.
            if attempt.expired:
                raise TimeoutError
            return Answer(raw.status, content, raw.headers)

        return self._pool.use(talk)

    def close(self) -> None:
        self._pool.close()


class _Connection(HTTPConnection):
    """At each system call a sender's thread queues for the interpreter again, so this makes few."""

    # Our pool has just checked. If urllib3 disagreed, it would reconnect without a deadline.
    is_connected = True
    attempt: Attempt

    def request(self, *args: Any, **kwargs: Any) -> None:
        self._unwritten: list[bytes] = []
        super().request(*args, **kwargs)
        self.attempt.commit(super().send, b"".join(self._unwritten))

    def send(self, data: Any) -> None:
        self._unwritten.append(data)


class _TlsConnection(_Connection, HTTPSConnection):
    pass


class _OpenAdapter(HTTPAdapter):
    """An adapter for one connection, which it opens at once.

    Connecting first is what proves that a failure to connect sent nothing, and it gives the
    deadline a socket to shut down.
    """

    def __init__(self, url: str, timeout: float, tls: ssl.SSLContext | None) -> None:
        super().__init__(max_retries=0)
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or (443 if tls else 80)
        kind = partial(_TlsConnection, ssl_context=tls) if tls else _Connection
        # One silent address of a host must leave time to try the next.
        self.connection = kind(host, port, timeout=timeout / 2)
        self.connection.connect()
        self._pool = HTTPConnectionPool(host, port)
        self._pool.ConnectionCls = cast(Any, lambda **_: self.connection)

    @property
    def sock(self) -> Any:
        return self.connection.sock

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        return self._pool

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """The certificate was verified when the connection opened."""

    def request_url(self, request: PreparedRequest, proxies: Any) -> str:
        return request.path_url

    def build_response(self, req: PreparedRequest, resp: Any) -> Response:
        """Skips reading cookies and guessing an encoding, which nothing here needs."""
        response = Response()
        response.raw = resp
        return response

    def close(self) -> None:
        self.connection.close()


def seconds_until(text: str) -> float | None:
    """Reads seconds or a date, as in a Retry-After header. None if the text is neither."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(text)
        seconds = mktime_tz(date) - time.time() if date else float(text)
        return max(seconds, 0) if math.isfinite(seconds) else None
    return None
