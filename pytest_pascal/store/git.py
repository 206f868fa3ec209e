"""Asks git about the repository. Nothing here writes to it or to its work tree."""

from __future__ import annotations

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pytest_pascal.errors import PascalError


class GitError(PascalError):
    pass


def _git(folder: Path, *arguments: str, env: dict[str, str] | None = None) -> str:
    # In a hook, git's own variables would point every call at the hook's index.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("GIT_INDEX_FILE", "GIT_DIR", "GIT_WORK_TREE")
    }
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env=inherited | (env or {}),
            capture_output=True,
            stdin=subprocess.DEVNULL,
            check=False,
        )
    except OSError as error:
        raise GitError(f"git could not be run in {folder}: {error.strerror}. Is it installed?") from None
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip() or f"git {arguments[0]} failed")
    return os.fsdecode(done.stdout).rstrip("\n")


@dataclass(frozen=True)
class Commit:
    hash: str
    time: float
    subject: str


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> Repository:
        try:
            return cls(Path(_git(folder, "rev-parse", "--show-toplevel")).resolve())
        except GitError as error:
            raise GitError(f"comparing commits needs a git repository at {folder}: {error}") from None

    def commit(self, reference: str) -> Commit:
        try:
            found = _git(
                self.root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{reference}^{{commit}}"
            )
        except GitError:
            shallow = _git(self.root, "rev-parse", "--is-shallow-repository") == "true"
            branch = reference.removeprefix("origin/")
            fix = f"Check its spelling, or fetch it: git fetch origin {branch}"
            if shallow:
                fix = (
                    "This clone is shallow: git fetch --unshallow, "
                    f"or git fetch origin {branch} (on GitHub Actions, set fetch-depth: 0)"
                )
            raise GitError(f"git knows no commit {reference!r} here. {fix}") from None
        time, _, subject = _git(
            self.root, "show", "-s", "--no-show-signature", "--format=%ct %s", found
        ).partition(" ")
        return Commit(found, float(time), subject.encode(errors="replace").decode())

    def is_dirty(self) -> bool:
        return bool(_git(self.root, "status", "--porcelain", "--untracked-files=no"))

    def state(self) -> str:
        """The commit and every change to its files."""
        return _git(self.root, "rev-parse", "HEAD") + _git(self.root, "diff", "--no-ext-diff", "HEAD")

    def positions(self) -> dict[str, int]:
        """Each commit's place in history, oldest first: commit times tie, and lie after a rebase."""
        hashes = _git(self.root, "rev-list", "--all", "HEAD", "--date-order", "--reverse").split()
        return {found: position for position, found in enumerate(hashes)}

    def suspects(self, bad: str, good: list[str]) -> list[str]:
        """Commits that `bad` has and no good one has, the one that best halves them first."""
        lines = _git(self.root, "rev-list", "--bisect-all", bad, *(f"^{each}" for each in good)).splitlines()
        return [line.split()[0] for line in lines]

    def messages(self, old: str, new: str) -> dict[str, str]:
        """By hash, of the commits that `new` has and `old` lacks."""
        log = _git(
            self.root,
            "log",
            "-z",
            "--no-show-signature",
            "--format=%H%n%B",
            "--end-of-options",
            f"{old}..{new}",
            "--",
        )
        return dict(entry.split("\n", 1) for entry in log.split("\0") if entry)

    def export(self, commit: str, target: Path) -> None:
        """Writes the commit's files, with its submodules', to a folder elsewhere."""
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            plain = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
            _git(self.root, *plain, "read-tree", commit, env=env)
            _git(self.root, *plain, "checkout-index", "--all", "--force", f"--prefix={target}/", env=env)
        for entry in _git(self.root, "ls-tree", "-r", "-z", commit).split("\0"):
            if entry.startswith("160000"):
                details, path = entry.split("\t", 1)
                self._export_submodule(path, details.split()[2], target / path)

    def _export_submodule(self, path: str, commit: str, target: Path) -> None:
        if not (self.root / path / ".git").exists():
            return  # not checked out now either, so the build does without it
        try:
            Repository(self.root / path).export(commit, target)
        except GitError:
            raise GitError(
                f"the submodule {path} lacks commit {commit[:12]}: git -C {path} fetch origin {commit}"
            ) from None
