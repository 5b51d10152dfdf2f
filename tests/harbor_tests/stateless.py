"""Loaded by Harbor, in its own Python: our sandbox behind Harbor's plain interface, as any other environment is."""

from harbor.environments.base import BaseEnvironment

from drillyard.integrations.harbor import Environment as Ours


def passed_on(name):
    return lambda self, *args, **kwargs: getattr(self.inner, name)(*args, **kwargs)


class Environment(BaseEnvironment):
    def __init__(self, **kwargs):
        self.inner = Ours(**kwargs, guard=False)
        super().__init__(**kwargs)

    type = staticmethod(lambda: "stateless")
    _validate_definition = passed_on("_validate_definition")
    start, stop, exec = map(passed_on, ("start", "stop", "exec"))
    upload_file, upload_dir = map(passed_on, ("upload_file", "upload_dir"))
    download_file, download_dir = map(passed_on, ("download_file", "download_dir"))
