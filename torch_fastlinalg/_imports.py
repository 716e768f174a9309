"""Imports a module of ours as soon as somebody imports one of torch's."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Follower:
    """A finder that leaves the finding to the others, and extends the loader that they give."""

    def __init__(self, leader: str, follower: str) -> None:
        self._leader, self._follower, self._searching = leader, follower, False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self._leader or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        execute = spec.loader.exec_module

        def execute_both(module: ModuleType) -> None:
            execute(module)
            importlib.import_module(self._follower)

        spec.loader.exec_module = execute_both
        return spec


def import_after(leader: str, follower: str) -> None:
    if leader in sys.modules:
        importlib.import_module(follower)
    else:
        finder: Any = _Follower(leader, follower)
        sys.meta_path.insert(0, finder)
