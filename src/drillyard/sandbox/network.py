"""What a sandbox borrows from the host so that apt, pip and uv work in it. None of it is kept in a layer."""

import asyncio
import configparser
import os
import re
import shutil
import subprocess
import urllib.request
from contextlib import suppress
from functools import cache
from pathlib import Path

from drillyard.sandbox.file import File

REPLACED = ("/etc/resolv.conf", "/etc/hosts")
LENT = "/dev/shm/.lent"
_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_ON_LOOPBACK = re.compile(r"(?:(?<=//)|(?<=@))(?:localhost|127\.0\.0\.1)(?=[:/]|$)")
_HOST_BEHIND_ROUTER = "10.0.2.2"
_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


@cache
def apt_options() -> list[str]:
    """The host's apt settings that decide whether a download works: proxies, retries and date checks."""
    if not shutil.which("apt-config"):
        return []
    dump = subprocess.run(["apt-config", "dump"], capture_output=True, text=True, timeout=30).stdout
    return re.findall(r'(?m)^Acquire::(?:Check-[\w-]+|Retries|https?::Proxy\S*) ".+";$', dump)


def host_proxy(scheme: str) -> str | None:
    """The proxy in the host's variables, or else the one that its apt uses."""
    for_apt = re.findall(rf'Acquire::{scheme}::Proxy "(http.+)";', "\n".join(apt_options()))
    return urllib.request.getproxies().get(scheme) or next(iter(for_apt), None)


async def resolves(host: str) -> bool:
    """Whether this machine can look the name up."""
    with suppress(OSError, UnicodeError):
        return bool(await asyncio.get_running_loop().getaddrinfo(host, None))
    return False


def index() -> dict[str, str]:
    """The host's Python package index, as variables for pip and for uv."""
    pip = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):  # pip will complain about it on the host
        pip.read(["/etc/pip.conf", Path.home() / ".config/pip/pip.conf"])
    url = os.environ.get("PIP_INDEX_URL") or pip.get("global", "index-url", fallback=None)
    return dict.fromkeys(("PIP_INDEX_URL", "UV_INDEX_URL"), url) if url else {}


def settings_for(folder: str, proxy: str = "", authority: bytes = b"") -> tuple[dict[str, File], dict[str, str]]:
    """Files in `folder` and variables. `proxy` stands in for the host's, and `authority` is trusted as well."""
    env = {name: os.environ[name] for name in (*_PROXIES, "no_proxy", "NO_PROXY") if name in os.environ} | index()
    files, apt = {}, list(apt_options())
    if proxy:
        # Git would first ask without the secret, and then again on a connection that the proxy has closed.
        env |= dict.fromkeys(_PROXIES, proxy) | {"GIT_HTTP_PROXY_AUTHMETHOD": "basic"}
        apt = [line for line in apt if "::Proxy" not in line] + ['Acquire::http::Pipeline-Depth "0";']
    bundle = next((path for path in (os.environ.get("SSL_CERT_FILE", ""), *_BUNDLES) if os.path.isfile(path)), "")
    if trusted := authority + (Path(bundle).read_bytes() if bundle else b""):
        files[f"{folder}/ca.crt"] = File(trusted)
        files[f"{folder}/wgetrc"] = File(f"ca_certificate = {folder}/ca.crt\n".encode())
        env |= dict.fromkeys((*_BUNDLE_VARIABLES, "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"), f"{folder}/ca.crt")
        env["WGETRC"] = f"{folder}/wgetrc"
        apt.append(f'Acquire::https::CaInfo "{folder}/ca.crt";')
    files[f"{folder}/apt.conf"] = File("\n".join(apt).encode())
    return files, env | {"APT_CONFIG": f"{folder}/apt.conf"}


@cache
def lent() -> tuple[dict[str, File], dict[str, str]]:
    """For a sandbox on the host's network: files by their path in it, and environment variables."""
    files, env = settings_for(LENT)
    files |= {path: File(Path(path).read_bytes() if os.path.isfile(path) else b"") for path in REPLACED}
    files["/etc/hosts"] = File(files["/etc/hosts"].data + b"\n127.0.0.1 sandbox\n")
    return files, env


def lent_behind_router() -> tuple[dict[str, File], dict[str, str], bool]:
    """As `lent`, for a sandbox behind slirp4netns, and whether a proxy or index lies on the host's loopback."""
    files, env = lent()
    apt = files[f"{LENT}/apt.conf"].data.decode()
    moved = {name: _ON_LOOPBACK.sub(_HOST_BEHIND_ROUTER, value) for name, value in env.items()}
    moved_apt = _ON_LOOPBACK.sub(_HOST_BEHIND_ROUTER, apt)
    files = {path: file for path, file in files.items() if path not in REPLACED}
    files |= {f"{LENT}/apt.conf": File(moved_apt.encode()), "/etc/resolv.conf": File(b"nameserver 10.0.2.3\n")}
    return files, moved, (moved, moved_apt) != (env, apt)
