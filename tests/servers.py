"""An HTTP server for a folder, on loopback, with the faults and the delay of a real one."""

import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, key = self.server, self.path.lstrip("/")
        with server.lock:
            server.requests[key] += 1
            server.active += 1
            server.most_active = max(server.most_active, server.active)
            fault = server.fault(key, server.requests[key])
        time.sleep(server.delay)
        with server.lock:
            server.active -= 1
        server.logins.add(self.headers.get("Authorization"))
        if fault == "no answer":
            self.close_connection = True
        elif isinstance(fault, int) or not (server.folder / key).is_file():
            self.answer(fault if isinstance(fault, int) else 404, b"")
        else:
            self.send_file((server.folder / key).read_bytes(), cut=fault == "half a body")

    def send_file(self, content, *, cut):
        if not (wanted := self.headers.get("Range")):
            return self.answer(200, content, cut=cut)
        first, last = wanted.removeprefix("bytes=").split("-")
        start, stop = (int(first), int(last) + 1) if first else (len(content) - int(last), len(content))
        return self.answer(206, content[start:stop], f"bytes {start}-{stop - 1}/{len(content)}", cut=cut)

    def answer(self, status, body, part=None, *, cut=False):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if part:
            self.send_header("Content-Range", part)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection = cut

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`fault(key, attempt)` gives a status, "no answer", "half a body" or None."""

    request_queue_size = 256

    def __init__(self, folder, delay):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.delay, self.fault = Path(folder).absolute(), delay, lambda key, attempt: None
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.logins, self.lock = Counter(), set(), threading.Lock()
        self.active = self.most_active = 0


@contextmanager
def serving(folder, delay=0.0):
    with Server(folder, delay) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
