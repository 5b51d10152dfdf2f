"""Docker or Podman, through its command line, and our layers as its images."""

import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path

from drillyard.core.errors import DrillyardError, FaultError
from drillyard.sandbox import store
from drillyard.sandbox.backends import programs
from drillyard.sandbox.backends.launcher import store_job

REPOSITORY = "localhost/drillyard"
MOUNTED = ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf")
"""Files that an engine mounts in every container."""
_IMPORT_S = 1800


class Engine:
    def __init__(self, name: str) -> None:
        self.name = name
        self.program = programs.find(name, f"--sandbox {name}", "docker.io" if name == "docker" else name)

    async def call(self, *words: str, timeout_s: float = 120, stdin: Path | None = None) -> str:
        done = await programs.run([self.program, *words], timeout_s=timeout_s, stdin=stdin)
        if done.code:
            raise FaultError(f"`{self.name} {words[0]}` failed: {done.output.strip()[-500:]}")
        return done.stdout.decode(errors="replace")

    async def succeeds(self, *words: str) -> bool:
        return not (await programs.run([self.program, *words], timeout_s=120)).code

    @staticmethod
    def tag(layers: Sequence[str]) -> str:
        return f"{REPOSITORY}:{Path(store.layer_name(layers)).name}"

    async def load(self, layers: Sequence[str]) -> str:
        """The tag of an image with these layers, made now if need be. Images share what they have in common."""
        tag = self.tag(layers)
        if await self.succeeds("image", "inspect", tag):
            return tag
        version = await programs.run([self.program, "version"], timeout_s=120)
        if version.code:
            cause = version.stderr.decode(errors="replace").strip()[-300:]
            raise DrillyardError(f"{self.name} does not work here ({cause}). Mend that, or leave out --sandbox.")
        below = await self.load(layers[:-1]) if len(layers) > 1 else None
        async with store.locked(f"{self.name}-{tag.partition(':')[2]}"):
            if not await self.succeeds("image", "inspect", tag):
                with tempfile.TemporaryDirectory(prefix="drillyard-") as scratch:
                    await self._add(layers[-1], below, tag, Path(scratch, "layer.tar"))
        return tag

    async def _add(self, layer: str, below: str | None, tag: str, archive: Path) -> None:
        removed = await store_job("pack", layer=layer, skip=MOUNTED if below else (), stdout=archive)
        if below is None:
            await self.call("import", str(archive), tag, timeout_s=_IMPORT_S)
            return
        # `import` cannot remove a lower layer's files, so a container applies the layer and is then kept.
        name = f"drillyard-{secrets.token_hex(8)}"
        script = 'rm -rf -- "$@" && tar -xpf - --numeric-owner -C /'
        run = ("run", "-i", "--name", name, "--network", "none", "--log-driver", "none", below, "/bin/sh", "-c", script)
        try:
            await self.call(*run, "-", *filter(None, removed.split("\0")), timeout_s=_IMPORT_S, stdin=archive)
            await self.call("commit", name, tag, timeout_s=_IMPORT_S)
        finally:
            await self.succeeds("rm", "--force", name)

    async def remove_images(self) -> int:
        """Remove ours that no container uses, and say how many went."""
        tags = (await self.call("images", "--format", "{{.Repository}}:{{.Tag}}", REPOSITORY)).split()
        return sum([await self.succeeds("rmi", tag) for tag in tags if tag.startswith(f"{REPOSITORY}:")])
