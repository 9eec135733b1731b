import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cronlease import CronleaseError
from cronlease.engine.context import http_request
from tests.mailer.conftest import certificate  # noqa: F401


class EchoPath(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode())


@pytest.fixture
def get(certificate):  # noqa: F811
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    http_request._tls_context.cache_clear()
    transports = {}
    with HTTPServer(("127.0.0.1", 0), EchoPath) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield lambda host: http_request.request(
            transports, "GET", f"https://{host}:{server.server_port}/v1", "/1?a=b", {}, None, 10
        )
        for transport in transports.values():
            transport.close()
        server.shutdown()
    http_request._tls_context.cache_clear()


def test_a_trusted_certificate_serves_only_the_host_that_it_names(get, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
    assert get("127.0.0.1") == b"/v1/1?a=b"
    with pytest.raises(CronleaseError, match="mismatch"):
        get("localhost")


def test_an_untrusted_certificate_is_refused(get):
    with pytest.raises(CronleaseError, match="untrusted certificate"):
        get("127.0.0.1")
