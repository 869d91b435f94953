"""A proxy on 127.0.0.1 in front of MinIO, which answers some requests with faults."""

import threading
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: tuple = ()
    is_cut_short: bool = False


def refusal(status, code=None):
    """With a code it is S3's own error, and without one a gateway's."""
    return Answer(status, f"<Error><Code>{code}</Code></Error>".encode() if code else b"<html>no upstream</html>")


class Proxy(ThreadingHTTPServer):
    """`fault(request)` may return an answer in place of MinIO's. `request.forward()` gives MinIO's."""

    def __init__(self, minio_port):
        super().__init__(("127.0.0.1", 0), Request)
        self.minio_port = minio_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda request: None
        self.seen = []  # method and path
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        minio = HTTPConnection("127.0.0.1", self.server.minio_port)
        minio.request(self.command, self.path, self.body, dict(self.headers))
        answer = minio.getresponse()
        kept = [pair for pair in answer.getheaders() if pair[0].lower() not in ("content-length", "transfer-encoding")]
        return Answer(answer.status, answer.read(), tuple(kept))

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(f"{self.command} {unquote(self.path)}")
        answer = self.server.fault(self) or self.forward()
        self.send_response_only(answer.status)
        for header in (*answer.headers, ("Content-Length", len(answer.body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer.body[:-1] if answer.is_cut_short else answer.body)
        self.close_connection |= answer.is_cut_short

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass
