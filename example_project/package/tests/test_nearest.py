"""To see a comparison of commits fail, change `dynamic, 256` in core.c to `static, (rows + 3) / 4`, and run
`pytest --pascal-against=HEAD`. Two threads do as well as before, but 32 no longer would."""

import numpy as np
import pytest

nearest = pytest.importorskip("nearest", reason="install it first: pip install ./example_project/package")


def make_points(count):
    random = np.random.default_rng(0)
    return random.random((count, 8)), random.random((200, 8))


def assign(threads, data):
    return nearest.assign(*data, threads=threads)


@pytest.mark.pascal(
    inputs=[200_000], min_efficiency=0.7, min_structural_efficiency={32: 0.7}, same_output=True
)
def test_assign(pascal):
    pascal.run(pascal.function(assign, setup=make_points, warmup=1))


def test_a_centre_is_nearest_to_itself():
    _, centres = make_points(0)
    assert nearest.assign(centres, centres, threads=2).tolist() == list(range(len(centres)))
