"""Starts the watcher, and then gives way to the `sitecustomize` that this one hides."""

import importlib.machinery
import importlib.util
import os
import sys


def _load(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


if __name__ == "sitecustomize":
    _here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != _here]
    if sys.version_info >= (3, 8):  # noqa: UP036 - the program's Python need not be pytest's
        _watcher = os.path.join(os.path.dirname(_here), "watcher.py")
        _load(importlib.util.spec_from_file_location("_pascal_watcher", _watcher))
        sys.modules["_pascal_watcher"].start()
    _load(importlib.machinery.PathFinder.find_spec("sitecustomize"))
