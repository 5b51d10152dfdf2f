import json
import sqlite3
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

settings = json.loads(Path(__file__).with_name("settings.json").read_text())
database = sqlite3.connect(f"file:{settings['database']}?mode=ro", uri=True)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/count" else 404)
        self.end_headers()
        self.wfile.write(b"%d\n" % database.execute("SELECT sum(amount) FROM items").fetchone())


HTTPServer(("127.0.0.1", settings["port"]), Handler).serve_forever()
