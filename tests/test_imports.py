"""Libraries are imported when they are used."""

import sys

from tests.test_other_systems import PRETEND

READERS = {"capstone", "elftools", "symbolic", "tree_sitter", "scipy.optimize"}


def test_the_engine_loads_no_reader_before_it_reads(pytester):
    code = "import sys, pytest_pascal.plugin.fixture, pytest_pascal.plugin.closing; print(*sys.modules)"
    loaded = set(pytester.run(sys.executable, "-c", code).stdout.str().split())
    assert "pytest_pascal.engine.experiment" in loaded
    assert not READERS & loaded


def test_every_public_name_can_be_imported_on_windows(pytester):
    # NumPy and SciPy come first, since their Linux builds would not load on Windows.
    code = "import scipy.special" + PRETEND.format(platform="win32") + "from pytest_pascal import *"
    assert pytester.run(sys.executable, "-c", code).ret == 0
