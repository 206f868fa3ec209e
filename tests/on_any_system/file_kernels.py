"""Python kernels that use files. Their processes import nothing else of the tests."""

import tempfile
from pathlib import Path


def append_a_line(threads, path):
    with open(path, "a") as file:
        file.write("called\n")
    return Path(path).read_text()


def make_a_file(name):
    Path(name).write_text("set up\n")
    return name


def leave_a_temporary_file(threads, name):
    Path(tempfile.gettempdir(), name).touch(exist_ok=False)
