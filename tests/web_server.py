"""A web server on the loopback interface whose answers a test decides."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.close_connection = True
        self.server.requests.append(self)
        page = self.server.pages.get(self.path.partition("?")[0], lambda request: request.reply(b"gone", status=404))
        self.reply(page) if isinstance(page, bytes) else page(self)

    do_HEAD = do_GET

    def reply(self, body, headers=None, *, status=200):
        """A header that is None is left out."""
        self.status = status
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class WebServer(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scheme = "https" if tls else "http"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.pages, self.requests = {}, []

    def serve(self, path, page):
        """`page` is bytes, or a function of the request. Returns its URL."""
        self.pages[path] = page
        return f"{self.scheme}://127.0.0.1:{self.server_port}{path}"


@contextmanager
def web_server(tls=None):
    with WebServer(tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
