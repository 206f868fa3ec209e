"""The build cache. An entry is keyed by its recipe, and valid while all that it read is unchanged."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from pytest_pascal.errors import FileError
from pytest_pascal.files import check_folder, digest, locked, write_atomically
from pytest_pascal.programs.toolchain import stamp

SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/")


def file_digest(path: str | Path) -> str:
    try:
        return digest(stamp(path) if str(path).startswith(SYSTEM_FOLDERS) else Path(path).read_bytes())
    except OSError:
        return "missing"


def _valid_entry(folder: Path, name: str) -> Path | None:
    try:
        manifest = json.loads((folder / "manifest.json").read_text())
        product = folder / str(manifest["entry"]) / name
        unchanged = all(file_digest(path) == known for path, known in manifest["read"].items())
        return product if unchanged and digest(product.read_bytes()) == manifest["product"] else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def cached(cache: Path, recipe: str, name: str, build: Callable[[Path], Iterable[str]]) -> Path:
    """Gives the file `name`.

    `build` makes it in the folder that it is given, and returns the files it read."""
    folder = cache / recipe[:24]
    if product := _valid_entry(folder, name):
        return product
    check_folder(folder)
    with locked(folder / "lock"):
        if product := _valid_entry(folder, name):
            return product
        try:
            entry = Path(tempfile.mkdtemp(dir=folder))
        except OSError as error:
            raise FileError(f"cannot write to the build cache {cache}: {error.strerror}") from None
        try:
            read = {path: file_digest(path) for path in build(entry) if not path.startswith(str(entry))}
            manifest = {"entry": entry.name, "read": read, "product": digest((entry / name).read_bytes())}
            write_atomically(folder / "manifest.json", json.dumps(manifest))
        except BaseException:
            shutil.rmtree(entry, ignore_errors=True)
            raise
        _prune(folder)
        return entry / name


def _prune(folder: Path) -> None:
    """Keeps the entry before this one too: another run may still be measuring it."""
    entries = sorted(
        (path for path in folder.iterdir() if path.is_dir()), key=lambda path: path.stat().st_mtime
    )
    for stale in entries[:-2]:
        shutil.rmtree(stale, ignore_errors=True)
