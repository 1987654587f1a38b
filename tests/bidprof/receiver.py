# SPDX-License-Identifier: GPL-2.0
"""An OTLP/HTTP server on the loopback interface, whose answers a test chooses."""

import gzip
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from otlp import Request

HANG_UP = (None, {}, b"")
OK = (200, {}, b"")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = Request(gzip.decompress(body))
        request.path, request.headers, request.time = self.path, self.headers, time.monotonic()
        step = self.server.script.pop(0) if self.server.script else self.server.default
        with self.server.arrival:
            self.server.requests.append(request)
            self.server.arrival.notify_all()
        status, headers, answer = step(request) if callable(step) else step
        request.status = status
        if status:
            self.send_response(status)
            for key, value in {"Content-Length": len(answer), **headers}.items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(answer)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """It holds its port from the start, and refuses connections until `start`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.script, self.arrival = [], [], threading.Condition()
        self.thread = threading.Thread(target=self.serve_forever, args=[0.02])

    def start(self, *script, default=OK):
        """`script` answers the first requests, and `default` the rest.

        An answer is a status, headers and a body, or a function from the request to those.
        """
        self.script, self.default = list(script), default
        self.server_activate()
        self.thread.start()

    def wait_for(self, count):
        with self.arrival:
            assert self.arrival.wait_for(lambda: len(self.requests) >= count, 120)

    def stacks(self):
        return [stack for it in self.requests for stack in it.stacks(it.profiles[0])]

    def accepted(self):
        return [it for it in self.requests if it.status == 200]

    def __exit__(self, *_):
        if self.thread.is_alive():
            self.shutdown()
        self.server_close()
