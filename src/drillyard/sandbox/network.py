"""What a sandbox borrows from the host so that apt and pip work in it. None of it is kept in a layer."""

import configparser
import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from drillyard.sandbox.file import File

REPLACED = ("/etc/resolv.conf", "/etc/hosts")
_LENT = "/dev/shm/.lent"
_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_PASSED_ON = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "PIP_INDEX_URL")


@cache
def apt_options() -> list[str]:
    """The host's apt settings that decide whether a download works: proxies, retries and date checks."""
    if not shutil.which("apt-config"):
        return []
    dump = subprocess.run(["apt-config", "dump"], capture_output=True, text=True, timeout=30).stdout
    return re.findall(r'(?m)^Acquire::(?:Check-[\w-]+|Retries|https?::Proxy\S*) ".+";$', dump)


@cache
def lent() -> tuple[dict[str, File], dict[str, str]]:
    """Files by their path in the sandbox, and environment variables."""
    files = {path: File(Path(path).read_bytes() if os.path.isfile(path) else b"") for path in REPLACED}
    files["/etc/hosts"] = File(files["/etc/hosts"].data + b"\n127.0.0.1 sandbox\n")
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    apt = list(apt_options())
    if bundle := next((path for path in (os.environ.get("SSL_CERT_FILE", ""), *_BUNDLES) if os.path.isfile(path)), ""):
        files[f"{_LENT}/ca.crt"] = File(Path(bundle).read_bytes())
        env |= dict.fromkeys((*_BUNDLE_VARIABLES, "NODE_EXTRA_CA_CERTS"), f"{_LENT}/ca.crt")
        apt.append(f'Acquire::https::CaInfo "{_LENT}/ca.crt";')
    files[f"{_LENT}/apt.conf"] = File("\n".join(apt).encode())
    pip = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):  # pip will complain about it on the host
        pip.read(["/etc/pip.conf", Path.home() / ".config/pip/pip.conf"])
    if index := pip.get("global", "index-url", fallback=None):
        env.setdefault("PIP_INDEX_URL", index)
    return files, env | {"APT_CONFIG": f"{_LENT}/apt.conf"}
