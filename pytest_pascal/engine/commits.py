"""Another commit's files, outside the user's checkout."""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path

from pytest_pascal.engine.folders import user_cache
from pytest_pascal.files import check_folder
from pytest_pascal.kernels.program import Relocation
from pytest_pascal.measure.scratch import Scratch
from pytest_pascal.store.git import Repository

BISECTING = "PASCAL_BISECT_COMMIT"


class Export:
    def __init__(self, project: Path, reference: str, shared: bool = False) -> None:
        """`shared`: compute nodes must see it, which rules out the temporary folder."""
        self._repository = Repository.around(project)
        self._project, self._shared = project.resolve(), shared
        self.commit = self._repository.commit(reference)
        short = self.commit.hash[:10]
        self.label = short if self.commit.hash.startswith(reference) else f"{reference} ({short})"

    @functools.cached_property
    def _scratch(self) -> Scratch:
        parent = user_cache() if self._shared else Path(tempfile.gettempdir())
        check_folder(parent)
        return Scratch(parent)

    @functools.cached_property
    def relocation(self) -> Relocation:
        target = self._scratch.path / "tree" / self._repository.root.name
        self._repository.export(self.commit.hash, target)
        return Relocation(self._repository.root, target)

    @property
    def root(self) -> Path:
        return self.relocation.path(self._project)

    @property
    def cache(self) -> Path:
        return self._scratch.path / "cache"

    def close(self) -> None:
        if "_scratch" in vars(self):
            self._scratch.close()
