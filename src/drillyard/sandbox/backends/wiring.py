"""What a sandbox is connected to besides its image: its name, its mounts and the other services of its task."""

from dataclasses import dataclass

HOSTNAME = "sandbox"


@dataclass(frozen=True)
class Tmpfs:
    target: str
    size_mb: int
    mode: int


@dataclass(frozen=True)
class SharedFolder:
    """A folder that several sandboxes of one group mount."""

    name: str
    target: str
    read_only: bool
    from_image: bool
    """Whether it is filled, if it is empty, with what the image has at `target`."""


@dataclass(frozen=True)
class Port:
    """A sandbox's place on one private network."""

    network: str
    address: str
    prefix_length: int


@dataclass(frozen=True)
class Wiring:
    hostname: str = HOSTNAME
    hosts: tuple[tuple[str, str], ...] | None = None
    """Addresses and names for /etc/hosts. With None the image's own lines are kept."""
    nameservers: tuple[str, ...] = ()
    """In place of the host's, when the sandbox has the network."""
    folders: tuple[tuple[str, int], ...] = ()
    """Paths that are made if they are missing, each with its mode."""
    removed: tuple[str, ...] = ()
    """Paths of the image that are removed first."""
    tmpfs: tuple[Tmpfs, ...] = ()
    own_network: bool = False
    """With `settings.network`, it still has a loopback and ports of its own, as a container has."""
    group: str | None = None
    """Names the sandboxes that share folders and networks. A member never has the host's own network."""
    shared: tuple[SharedFolder, ...] = ()
    ports: tuple[Port, ...] = ()

    def hosts_text(self) -> str:
        local = (("127.0.0.1", "localhost"), ("::1", "localhost ip6-localhost ip6-loopback"))
        own = self.ports[0].address if self.ports else "127.0.0.1"
        return "".join(f"{address}\t{name}\n" for address, name in (*local, *(self.hosts or ()), (own, self.hostname)))
