"""`pytest-pascal bisect`: today's tests, run on each commit's kernels against the good commit's."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from pytest_pascal.cli.shared import AddParser
from pytest_pascal.commits.export import BISECTING
from pytest_pascal.engine.conduct import ABSENT
from pytest_pascal.errors import PascalError
from pytest_pascal.git import Repository
from pytest_pascal.logs import for_log, printable
from pytest_pascal.programs.process import Launch, run_together
from pytest_pascal.store.records import Store
from pytest_pascal.verdicts.comparison import REGRESSION

GOOD, BAD, SKIP = "good", "bad", "skipped"
TRIES = 2  # for a commit whose verdict is inconclusive
LONGEST_STEP = 86400.0

Finding = tuple[str, str]  # good, bad or skipped, and why


def add_commands(add_parser: AddParser) -> None:
    parser = add_parser("bisect", help="find the commit that made scaling worse; the checkout is not touched")
    parser.add_argument("good", metavar="GOOD")
    parser.add_argument("bad", metavar="BAD")
    parser.add_argument("pytest_arguments", nargs=argparse.REMAINDER, metavar="PYTEST_ARGS")
    parser.set_defaults(command=bisect)


def _say(line: str) -> None:
    print(for_log(printable(line)), flush=True)


def _try(commit: str, good: str, pytest_arguments: list[str]) -> Finding:
    for _ in range(TRIES):
        with tempfile.TemporaryDirectory() as folder:
            own = [
                f"--pascal-against={good}",
                "--pascal-only",
                "--pascal-save",
                f"--pascal-store={folder}",
                f"--pascal-json={folder}/json",
            ]
            command = [sys.executable, "-m", "pytest", *pytest_arguments, *own, "-p", "no:cacheprovider"]
            result = run_together([Launch(command, {**os.environ, BISECTING: commit})], LONGEST_STEP)[0]
            record = next(iter(Store(Path(folder), Path.cwd()).history()), None)
        if not record and result.status != 1:
            raise PascalError(f"pytest measured nothing, and {result.what_happened()}\n{result.output()}")
        verdicts = [verdict for sweep in (record.sweeps if record else []) for verdict in sweep.verdicts]
        compared = [verdict for verdict in verdicts if verdict.check == REGRESSION]
        if failed := [verdict for verdict in compared if verdict.outcome == "fail" and verdict.cell]:
            return BAD, failed[0].message
        broken = [
            verdict.message for verdict in verdicts if verdict.outcome == "error" and verdict.check != ABSENT
        ]
        if broken or not compared:
            return SKIP, broken[0] if broken else "no test could be compared"
        if not (doubts := [verdict.message for verdict in compared if verdict.outcome != "pass"]):
            return GOOD, "no regression"
    return SKIP, doubts[0]


def first_bad(repository: Repository, good: str, bad: str, test: Callable[[str], str]) -> list[str]:
    """Gives the first bad commit; before it, any skipped ones that could be the first instead."""
    goods, skipped = [good], set()
    while True:
        suspects = [commit for commit in repository.suspects(bad, goods) if commit != bad]
        commit = next((commit for commit in suspects if commit not in skipped), None)
        if commit is None:
            return [*suspects, bad]
        found = test(commit)
        if found == GOOD:
            goods.append(commit)
        elif found == BAD:
            bad = commit
        else:
            skipped.add(commit)


def bisect(arguments: argparse.Namespace) -> int:
    repository = Repository.around(Path.cwd())
    good, bad = (repository.commit(reference).hash for reference in (arguments.good, arguments.bad))
    if not repository.suspects(bad, [good]):
        raise PascalError(
            f"{arguments.bad} has no commit that {arguments.good} lacks. The good one comes first."
        )

    def test(commit: str) -> str:
        found, why = _try(commit, good, [word for word in arguments.pytest_arguments if word != "--"])
        _say(f"{commit[:10]} {found}: {repository.commit(commit).subject} ({why})")
        return found

    if (found := test(bad)) != BAD:
        what = "shows no regression" if found == GOOD else "could not be judged"
        raise PascalError(f"{arguments.bad} {what} against {arguments.good}, so there is nothing to find")
    *unknown, culprit = first_bad(repository, good, bad, test)
    if unknown:
        print(
            "These could not be judged, and one of them may be the first instead: "
            f"{' '.join(c[:10] for c in unknown)}"
        )
    _say(f"First bad commit: {repository.commit(culprit).subject}")
    _say(culprit)
    return 0
