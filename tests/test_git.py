"""The other commit's tree answers git's questions, however git stores references."""

import os
import subprocess

import pytest

from pytest_pascal.git import Repository


@pytest.fixture(params=["files", "reftable"])
def ref_format(request, monkeypatch, tmp_path):
    """Reftable needs git 2.45. NEW_GIT_FOLDER names the folder of one, where the system's is older."""
    if request.param == "reftable":
        if folder := os.environ.get("NEW_GIT_FOLDER"):
            monkeypatch.setenv("PATH", folder, prepend=os.pathsep)
        if subprocess.run(["git", "init", "--ref-format=reftable", tmp_path], capture_output=True).returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("this git has no reftable")
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", request.param)
    return request.param


@pytest.mark.parametrize("tagged", [True, False])
def test_git_describes_the_other_commit(project, ref_format, tmp_path_factory, tagged):
    project.commit()
    if tagged:
        project.git("tag", "-am", "release", "v1.0")
    commit = project.commit()
    expected = project.git("describe", "--always")
    project.commit()
    repository, tree = Repository.around(project.path), tmp_path_factory.mktemp("tree")
    repository.export(commit, tree)
    repository.lend_history(commit, tree)
    assert (tree / ".git/reftable").exists() == (ref_format == "reftable")
    assert project.git("-C", str(tree), "describe", "--always", "--dirty") == expected
    assert expected.startswith("v1.0-1-") == tagged
