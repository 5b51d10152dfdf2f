import hashlib
import json
import sqlite3
from pathlib import Path
from urllib.request import urlopen

DATABASE = "/var/lib/stock/stock-v2.db"


def test_settings_are_mended():
    assert json.loads(Path("/opt/stock/settings.json").read_text()) == {"port": 8410, "database": DATABASE}


def test_the_server_is_unchanged():
    assert hashlib.sha256(Path("/opt/stock/server.py").read_bytes()).hexdigest().startswith("73a94a9205d99914")


def test_the_service_answers_from_the_database():
    with sqlite3.connect(DATABASE) as database:
        database.execute("INSERT INTO items VALUES ('probe', 7)")
    assert urlopen("http://127.0.0.1:8410/count", timeout=5).read() == b"889\n"
