"""Puts chdb, the current ClickHouse engine as a library, behind the part of its HTTP interface that Carom uses."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

session = Session("data")


class Handler(BaseHTTPRequestHandler):
    def read_body(self) -> bytes:
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def do_POST(self) -> None:
        settings = dict(parse_qsl(urlsplit(self.path).query))
        query = settings.pop("query", "") + "\n" + self.read_body().decode()
        try:
            for name, value in settings.items():
                session.query(f"SET {name} = '{value}'")
            status, answer = 200, session.query(query, "TabSeparated").bytes()
        except RuntimeError as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


HTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
