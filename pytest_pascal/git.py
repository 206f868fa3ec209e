"""Asks git about the repository. Nothing here writes to it or to its work tree."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pytest_pascal.errors import PascalError

# Git's usual half misses a short file that was moved and edited in one commit.
RENAME_SIMILARITY = "30%"
LARGEST_MOVED_BYTES = 1 << 22  # an untracked file beyond this is data, and not worth hashing


class GitError(PascalError):
    pass


def environment() -> dict[str, str]:
    """Gives the environment for git.

    In a hook, git's own variables would point every call at the hook's index."""
    hooks = ("GIT_INDEX_FILE", "GIT_DIR", "GIT_WORK_TREE")
    return {name: value for name, value in os.environ.items() if name not in hooks}


def _git(folder: Path, *arguments: str, env: dict[str, str] | None = None, given: str = "") -> str:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env=environment() | (env or {}),
            capture_output=True,
            input=os.fsencode(given),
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
        found = self._hash(self._spelled(reference))
        if not found:
            raise GitError(
                f"git knows no commit {reference!r} here. Check its spelling, or fetch it. "
                + self._how_to_fetch(reference)
            )
        time, _, subject = _git(
            self.root, "show", "-s", "--no-show-signature", "--format=%ct %s", found
        ).partition(" ")
        return Commit(found, float(time), subject.encode(errors="replace").decode())

    def fork_point(self, reference: str) -> Commit:
        """For a branch, where HEAD left it: what the branch has gained since is not HEAD's doing."""
        tip = self.commit(reference)
        name = self._ask("rev-parse", "--symbolic-full-name", self._spelled(reference))
        if not name.startswith(("refs/heads/", "refs/remotes/")):
            return tip
        if base := self._ask("merge-base", "HEAD", tip.hash):
            return self.commit(base)
        # A shallow clone hides a commit's parents from merge-base, but the commit still names them.
        if f"parent {tip.hash}" in self._ask("cat-file", "commit", "HEAD").partition("\n\n")[0].splitlines():
            return tip
        if self._is_shallow():
            raise GitError(f"git cannot see where HEAD left {reference}. {self._how_to_fetch(reference)}")
        return tip

    def _ask(self, *arguments: str) -> str:
        """Gives git's answer, which is empty if it has none."""
        with contextlib.suppress(GitError):
            return _git(self.root, *arguments)
        return ""

    def _hash(self, reference: str) -> str:
        return self._ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{reference}^{{commit}}")

    def _is_shallow(self) -> bool:
        return self._ask("rev-parse", "--is-shallow-repository") == "true"

    def _remotes(self) -> list[str]:
        return sorted(self._ask("remote").split(), key=lambda remote: remote != "origin")

    def _spelled(self, reference: str) -> str:
        """Gives the name that git knows. A clone made for CI has origin/main, and no main."""
        if self._hash(reference) or reference.startswith(("HEAD", "@")):
            return reference
        return next(filter(self._hash, (f"{remote}/{reference}" for remote in self._remotes())), reference)

    def _how_to_fetch(self, reference: str) -> str:
        """Words the command that fetches it.

        Without a refspec, a clone of one branch fetches another under no name."""
        remotes = self._remotes() or ["origin"]
        remote, _, branch = re.split(r"[~^]", reference)[0].partition("/")
        words = ["git", "fetch", *["--unshallow"] * self._is_shallow()]
        if remote not in remotes or not branch:
            words, remote, branch = [*words, "--tags"], remotes[0], "*"
        why = "This clone is shallow (on GitHub Actions, set fetch-depth: 0). " * self._is_shallow()
        refspec = f"+refs/heads/{branch}:refs/remotes/{remote}/{branch}"
        return f"{why}Run: {shlex.join([*words, remote, refspec])}"

    def _listed(self, *options: str) -> list[str]:
        return [name for name in _git(self.root, "ls-files", "-z", *options).split("\0") if name]

    def files(self) -> list[str]:
        """Says what a commit of the work tree would hold, with the files of its submodules."""
        names = [*self._listed("--recurse-submodules"), *self._listed("--others", "--exclude-standard")]
        return [name for name in dict.fromkeys(names) if os.path.lexists(self.root / name)]

    def ignored_files(self) -> list[str]:
        """Beside tracked ones: a folder that is ignored as a whole is left out."""
        names = self._listed("--others", "--ignored", "--exclude-standard", "--directory")
        return [name for name in names if not name.endswith("/")]

    def moves_since(self, commit: str) -> dict[str, str]:
        """Gives the name that each moved file of the work tree had at the commit, be the move staged or
        not."""
        untracked = [
            name
            for name in self._listed("--others", "--exclude-standard")
            if (self.root / name).is_file() and (self.root / name).stat().st_size <= LARGEST_MOVED_BYTES
        ]
        with tempfile.TemporaryDirectory() as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_OBJECT_DIRECTORY": scratch}
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = str(self._own_file("objects"))
            plain = ("-c", "core.splitIndex=false", "--literal-pathspecs")
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(self._own_file("index"), env["GIT_INDEX_FILE"])
            if untracked:
                adding = ("add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul")
                with contextlib.suppress(GitError):  # outside a sparse checkout, say
                    _git(self.root, *plain, *adding, env=env, given="\0".join(untracked))
            listing = ("--name-status", "-z", "-l0", f"--find-renames={RENAME_SIMILARITY}")
            changes = _git(self.root, *plain, "diff-index", *listing, commit, "--", env=env)
        words, moves = iter(changes.split("\0")[:-1]), {}
        namesakes: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
        for status, name in zip(words, words, strict=True):
            if status.startswith("R"):
                moves[next(words)] = name
            else:
                namesakes[status, os.path.basename(name)].append(name)
        for (status, base), added in namesakes.items():  # rewritten beyond recognition, but named as before
            if status == "A" and len(added) == len(deleted := namesakes.get(("D", base), [])) == 1:
                moves[added[0]] = deleted[0]
        return moves

    def _own_file(self, name: str) -> Path:
        return (self.root / _git(self.root, "rev-parse", "--git-path", name)).resolve()

    def lend_history(self, commit: str, target: Path) -> None:
        """Makes an exported tree a repository at that commit, for builds that ask git for the version."""
        hashing = _git(self.root, "rev-parse", "--show-object-format")
        _git(target, "init", "--quiet", "--template=", f"--object-format={hashing}")
        (target / ".git/objects/info/alternates").write_bytes(bytes(self._own_file("objects")) + b"\n")
        if self._is_shallow():
            shutil.copy(self._own_file("shallow"), target / ".git")
        tags = _git(self.root, "for-each-ref", "--format=update %(refname) %(objectname)", "refs/tags")
        updates = "".join(f"{line}\n" for line in (*tags.split("\n"), f"update HEAD {commit}") if line)
        without_hooks = ("-c", f"core.hooksPath={os.devnull}")
        _git(target, *without_hooks, "update-ref", "--no-deref", "--stdin", given=updates)
        _git(target, *without_hooks, "reset", "--quiet")

    def is_dirty(self) -> bool:
        return bool(_git(self.root, "status", "--porcelain", "--untracked-files=no"))

    def state(self) -> str:
        """Gives the commit and every change to its files."""
        return _git(self.root, "rev-parse", "HEAD") + _git(self.root, "diff", "--no-ext-diff", "HEAD")

    def positions(self) -> dict[str, int]:
        """Gives each commit's place in history, oldest first: commit times tie, and lie after a rebase."""
        hashes = _git(self.root, "rev-list", "--all", "HEAD", "--date-order", "--reverse").split()
        return {found: position for position, found in enumerate(hashes)}

    def suspects(self, bad: str, good: list[str]) -> list[str]:
        """Gives the commits that `bad` has and no good one has, the one that best halves them first."""
        lines = _git(self.root, "rev-list", "--bisect-all", bad, *(f"^{each}" for each in good)).splitlines()
        return [line.split()[0] for line in lines]

    def messages(self, old: str, new: str) -> dict[str, str]:
        """Gives by hash the messages of the commits that `new` has and `old` lacks."""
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
