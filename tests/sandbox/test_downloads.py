"""The download proxy, with real clients. A server on another loopback address stands in for the remote host."""

import asyncio
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from drillyard.core.errors import UsageError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import downloads

CLIENTS = {
    "git": ["git", "ls-remote"],
    "curl": ["curl", "-fsS"],
    "python": [sys.executable, "-c", "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"],
}


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.2")
    (tmp_path / "page").write_text("remote")
    with HTTPServer(("127.0.0.2", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.2:{server.server_port}"
        server.shutdown()


async def fetch(lent, client, url, **env):
    for path, file in lent.files.items():
        with open(path, "wb") as out:
            out.write(file.data)
    process = await asyncio.create_subprocess_exec(*CLIENTS[client], url, env={**lent.env, **env}, stdout=-1, stderr=-2)
    return (await process.communicate())[0].decode().strip()


@pytest.mark.parametrize("client", ["curl", "python"])
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_url_is_answered_from_its_file_and_others_pass_on(tmp_path, remote, client, scheme):
    (tmp_path / "copy").write_text("copy")
    settings = SandboxSettings(downloads={f"{scheme}://{remote}/tool": str(tmp_path / "copy")})
    async with downloads.serving(settings, folder=str(tmp_path)) as lent:
        assert await fetch(lent, client, f"{scheme}://{remote}/tool") == "copy"
        assert await fetch(lent, client, f"http://{remote}/page") == "remote"
        assert not lent.failed


async def test_offline_or_without_the_secret_nothing_passes_on(tmp_path, remote):
    async with downloads.serving(SandboxSettings(), folder=str(tmp_path), online=False) as lent:
        assert "502" in await fetch(lent, "curl", f"http://{remote}/page")
        assert lent.failed == [f"http://{remote}/page"]
        bare = lent.env["http_proxy"].rpartition("@")[2]
        assert "407" in await fetch(lent, "curl", f"http://{remote}/page", http_proxy=bare)


async def test_requests_pass_on_through_the_hosts_own_proxy(tmp_path, remote, monkeypatch):
    (tmp_path / "copy").write_text("copy")
    urls = [f"{scheme}://{remote}/tool" for scheme in ("http", "https")]
    settings = SandboxSettings(downloads=dict.fromkeys(urls, str(tmp_path / "copy")))
    async with downloads.serving(settings, folder=str(tmp_path)) as outer:
        monkeypatch.delenv("no_proxy")
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, outer.env[name])
        async with downloads.serving(SandboxSettings(), folder=str(tmp_path)) as inner:
            trusting = downloads.Lent(outer.files, inner.env, [])
            assert [await fetch(trusting, "curl", url) for url in urls] == ["copy", "copy"]


async def test_git_gets_through(tmp_path):
    (tmp_path / "refs").write_text(f"{'1' * 40}\trefs/heads/main\n")
    settings = SandboxSettings(
        downloads={f"https://127.0.0.2/a/{name}": str(tmp_path / "refs") for name in ("info/refs", "HEAD")}
    )
    async with downloads.serving(settings, folder=str(tmp_path), online=False) as lent:
        assert "refs/heads/main" in await fetch(lent, "git", "https://127.0.0.2/a")


async def test_a_missing_file_is_wrong_usage(tmp_path):
    with pytest.raises(UsageError, match="cannot read"):
        async with downloads.serving(SandboxSettings(downloads={"http://127.0.0.2/a": str(tmp_path / "none")})):
            pass
