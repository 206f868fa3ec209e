"""Runs another commit's build so that it changes nothing of the user's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_pascal.files import can_write
from pytest_pascal.programs.process import Exit, run_build

# Each would send a build's products to where the user's own are.
DESTINATIONS = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "UV_PYTHON", "UV_PROJECT_ENVIRONMENT")
CARGO_DESTINATIONS = ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR")  # A relative one is each commit's own.
# These are keyed by content or version, so both commits can use them.
CACHES = {
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "CCACHE_DIR": "ccache",
    "SCCACHE_DIR": "sccache",
    "GOCACHE": "go-build",
}


def without_destinations(env: Mapping[str, str]) -> dict[str, str]:
    dropped = [*DESTINATIONS, *(name for name in CARGO_DESTINATIONS if os.path.isabs(env.get(name, "")))]
    kept = {name: value for name, value in env.items() if name not in dropped}
    return kept | {"PIP_USER": "0", "UV_SYSTEM_PYTHON": "0"}  # These overrule configuration files too.


def _caches(env: Mapping[str, str]) -> dict[str, Path]:
    usual = Path(env.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return {variable: Path(env.get(variable) or usual / name) for variable, name in CACHES.items()}


def _downloads(env: Mapping[str, str]) -> list[Path]:
    """Lists the download folders of Cargo and Go.

    The programs that they have installed lie beside these, and stay out of reach."""
    cargo = Path(env.get("CARGO_HOME") or Path.home() / ".cargo")
    modules = Path(env.get("GOMODCACHE") or Path(env.get("GOPATH") or Path.home() / "go", "pkg/mod"))
    if cargo.is_dir() and can_write(cargo):
        for name in ("registry", "git"):
            (cargo / name).mkdir(exist_ok=True)
    return [cargo / "registry", cargo / "git", modules]


def build_apart(
    argv: Sequence[str], what: str, cwd: Path, env: Mapping[str, str], own: Sequence[Path]
) -> Exit:
    """Runs a build.

    It may write to its `own` folders and to tools' caches. A cache that the user lacks is made in the first
    of those folders."""
    caches = _caches(env)
    lacking = {
        variable: str(own[0] / "caches" / CACHES[variable])
        for variable, folder in caches.items()
        if not folder.is_dir()
    }
    shared = filter(os.path.isdir, [*caches.values(), *_downloads(env)])
    return run_build(argv, what, cwd, {**env, **lacking}, only_into=[*own, *shared])
