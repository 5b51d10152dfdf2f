"""YAML with a limit on its nesting, since PyYAML's scanner slows down with each open bracket."""

from typing import Any

import yaml

_MAX_BRACKETS = 64


class ShallowLoader(yaml.SafeLoader):
    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        if self.flow_level >= _MAX_BRACKETS:
            raise yaml.YAMLError(f"more than {_MAX_BRACKETS} brackets are open at once")
        super().fetch_flow_collection_start(TokenClass)
