"""Writing files so that a crash, a full disk or a second run never leaves half of one."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pytest_pascal.errors import FileError


def digest(*parts: object) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else repr(part).encode()
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()


def bounded_name(text: str) -> str:
    """Gives a file name for any text. The hash keeps `a/b` apart from `a_b`."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[-60:].lstrip("-")
    return f"{readable or 'unnamed'}-{digest(text)[:10]}"


def _cannot_write(path: Path, error: OSError) -> FileError:
    return FileError(f"cannot write {path}: {error.strerror or error}. Choose another place, or make room.")


def write_atomically(path: Path, content: str | bytes) -> None:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        if path.exists() and not path.is_file():  # /dev/stdout must not be replaced
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise _cannot_write(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def check_folder(folder: Path) -> None:
    """Finds an unusable output folder before any time is spent measuring."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"probe")
    except OSError as error:
        raise _cannot_write(folder, error) from None


def can_write(folder: Path) -> bool:
    """Says whether the folder can be written, without making it."""
    return os.access(next(filter(os.path.exists, (folder, *folder.parents))), os.W_OK | os.X_OK)


def check_file(path: Path) -> None:
    if path.is_dir():
        raise FileError(f"cannot write {path}: it is a folder. Give a file name.")
    if path.is_file() or not path.exists():
        check_folder(path.parent)


@contextlib.contextmanager
def locked(path: Path, shared: bool = False) -> Iterator[None]:
    """Holds a lock that ends with this process, however that ends."""
    import fcntl  # Windows lacks it, and test modules import this one with `Result`

    with path.open("a") as handle:
        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(handle, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
