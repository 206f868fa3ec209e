"""The project's `.pascal` folder."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from pytest_pascal.errors import FileError
from pytest_pascal.files import check_folder, write_atomically


def own_folder(root: Path) -> Path:
    folder = root / ".pascal"
    if not (folder / ".gitignore").exists():
        write_atomically(
            folder / ".gitignore", "# Records in store/ can be committed with git add --force.\n*\n"
        )
    return folder


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytest-pascal")


def cache_folder(root: Path) -> Path:
    """Gives a folder beside the project, or wherever else this user may write."""
    try:
        cache = own_folder(root) / "cache"
        check_folder(cache)
    except FileError:
        cache = user_cache()
        try:
            check_folder(cache)
        except FileError:
            cache = Path(tempfile.mkdtemp(prefix="pascal-cache-"))
    return cache
