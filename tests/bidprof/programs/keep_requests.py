# SPDX-License-Identifier: GPL-2.0
"""Usage: keep_requests.py PORT FOLDER READY

Saves the body of each POST to the loopback interface in FOLDER. Makes READY once it listens.
"""

import sys
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer

port, folder, ready = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        Path(folder, str(time.monotonic_ns())).write_bytes(body)
        self.send_response(200)
        self.end_headers()


with TCPServer(("127.0.0.1", int(port)), Handler) as server:
    Path(ready).touch()
    server.serve_forever()
