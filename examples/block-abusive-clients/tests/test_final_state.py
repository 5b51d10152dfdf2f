import gzip
from pathlib import Path

LOGS = Path("/var/log/shop")


def test_blocklist_names_the_offenders_in_order():
    assert Path("/etc/shop/blocklist").read_text().split() == ["203.0.113.9", "198.51.100.23", "192.0.2.77"]


def test_logs_are_whole():
    assert [(LOGS / name).read_text().count("\n") for name in ("access.log", "access.log.1")] == [150, 150]
    assert gzip.decompress((LOGS / "access.log.2.gz").read_bytes()).count(b"\n") == 183


def test_policy_is_unchanged():
    assert Path("/etc/shop/policy.conf").read_text().startswith("max_failed_logins = 12\n")
