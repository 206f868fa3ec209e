"""A virtual environment for another commit's build. It sees the user's packages, and installs into itself."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_pascal.commits.builds import without_destinations
from pytest_pascal.files import digest, locked
from pytest_pascal.programs.process import run_build, run_tool

OUTER = "pascal-outer.pth"
OWN_TOOL = r"(?:python[\d.t]*|pip[\d.]*|activate)"
DESCRIBE = "import json, sys; print(json.dumps([sys.executable, sys.path]))"


def _users_tools() -> re.Pattern[str]:
    """Matches the absolute path of pytest's interpreter, or of a tool that belongs to it."""
    folders = {os.path.dirname(sys.executable), sysconfig.get_path("scripts")}
    return re.compile(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, folders))})/({OWN_TOOL})(?![\w./-])")


@dataclass(frozen=True)
class OwnPython:
    folder: Path

    @classmethod
    def for_build(cls, words: Sequence[str], env: Mapping[str, str], parent: Path) -> OwnPython:
        """Stands in for the interpreter that the build would use: pytest's, or else the one on PATH."""
        python, path = sys.executable, sys.path
        found = shutil.which("python3", path=env.get("PATH"))
        named = any(map(_users_tools().search, words))
        if found and not named and os.path.dirname(found) != os.path.dirname(python):
            # A version manager's stub may lead nowhere, which is no matter to a build without Python.
            described = run_tool([found, "-E", "-c", DESCRIBE], parent)
            if described.ok:
                python, path = json.loads(described.text(0).splitlines()[-1])
        own = cls(parent / f"python-{digest(python)[:16]}")
        with locked(own.folder.with_suffix(".lock")):
            if not own.folder.exists():
                own.create(python)
                outer = [folder for folder in path if folder.endswith("-packages")]
                lines = (f"import site; site.addsitedir({folder!a})\n" for folder in outer)
                (own.packages / OUTER).write_text("".join(lines))
        return own

    @property
    def scripts(self) -> Path:
        return self.folder / "bin"

    @property
    def packages(self) -> Path:
        return next(self.folder.glob("lib/*/site-packages"))

    def create(self, python: str) -> None:
        run_build([python, "-m", "venv", "--without-pip", str(self.folder)], "a virtual environment", None)
        version = self.packages.parent.name.removeprefix("python")
        for name in ("pip", "pip3", f"pip{version}"):
            (self.scripts / name).write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
            (self.scripts / name).chmod(0o755)

    def has_installs(self) -> bool:
        return any(name != OUTER for name in os.listdir(self.packages))

    def installed_script(self, name: str) -> Path | None:
        script = self.scripts / name
        return script if script.is_file() and not re.fullmatch(OWN_TOOL, name) else None

    def text(self, text: str) -> str:
        """Puts this environment's tools in place of the user's."""
        return _users_tools().sub(lambda found: str(self.scripts / found[1]), text)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return without_destinations(env) | {
            "VIRTUAL_ENV": str(self.folder),
            "UV_PROJECT_ENVIRONMENT": str(self.folder),
            "UV_PYTHON": str(self.scripts / "python"),  # `uv pip install --system` heeds only this.
            "PATH": os.pathsep.join([str(self.scripts), env.get("PATH", os.defpath)]),
        }
