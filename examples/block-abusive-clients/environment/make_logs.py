import gzip
import random
from pathlib import Path

rng = random.Random(7)
failures = {"203.0.113.9": 41, "198.51.100.23": 27, "192.0.2.77": 13, "192.0.2.14": 12, "10.0.0.5": 60}
requests = [(address, "POST /login", 401) for address, count in failures.items() for _ in range(count)]
requests += [("198.51.100.80", "GET /admin", 401)] * 30
requests += [(f"192.0.2.{rng.randint(100, 140)}", "POST /login", 200) for _ in range(300)]
rng.shuffle(requests)
lines = [
    f'{address} - - [04/Mar/2025:10:00:00 +0000] "{what} HTTP/1.1" {code} 512\n' for address, what, code in requests
]

logs, settings = Path("/var/log/shop"), Path("/etc/shop")
logs.mkdir()
settings.mkdir()
(logs / "access.log").write_text("".join(lines[:150]))
(logs / "access.log.1").write_text("".join(lines[150:300]))
(logs / "access.log.2.gz").write_bytes(gzip.compress("".join(lines[300:]).encode(), mtime=0))
(settings / "policy.conf").write_text("max_failed_logins = 12\n# the uptime monitor\nnever_block = 10.0.0.5\n")
