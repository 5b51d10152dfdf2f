"""The settings of `serve`."""

from pydantic import Field, PositiveFloat, PositiveInt

from drillyard.core.settings import EnvSettings


class ServeSettings(EnvSettings):
    RUNS_AGENTS = False

    host: str = "127.0.0.1"
    port: int = Field(default=5000, ge=0, le=65535)
    eval_port: int | None = Field(default=None, ge=0, le=65535)
    """None serves the evaluation tasks on `port` too."""
    max_episodes: PositiveInt = Field(default=256, le=16384)
    """Live at once, on both ports together."""
    queue_timeout_s: float = Field(default=30, ge=0)
    """How long a start waits for a place before it is refused."""
    idle_timeout_s: PositiveFloat = 300
    max_request_bytes: PositiveInt = 2 << 20
    solutions: bool | None = None
    """Whether clients may ask for reference solutions. None: unless an agent could, from a sandbox with a network."""
