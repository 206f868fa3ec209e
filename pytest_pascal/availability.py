"""Whether this install can measure. Imported by every pytest run, on any system: keep it light."""

from __future__ import annotations

import sys
from pathlib import Path

from pytest_pascal.errors import PascalError

BUILD_FAILURE = Path(__file__).parent / "_native" / "build-failure.txt"  # setup.py writes it


def why_unsupported() -> str | None:
    """Returns None on Linux."""
    system = sys.platform
    if system == "linux":
        return None
    name = {"darwin": "macOS", "win32": "Windows"}.get(system, system)
    return f"pytest-pascal measures only on Linux, and this is {name}. Use a Linux machine or container."


def require_runtime() -> None:
    if BUILD_FAILURE.exists():
        raise PascalError(
            f"pytest-pascal was installed without its C runtime: {BUILD_FAILURE.read_text('utf-8')}. "
            "Install a C compiler and the C library's headers (on Debian, build-essential). Then install "
            "pytest-pascal again, with pip's --force-reinstall and --no-cache-dir."
        )
