"""A Python kernel finds its process as its imports and set-up left it, and its descriptors are its own."""

import random

import numpy as np
import pytest

from tests.side_channel import TELL_IN_PYTHON

GENERATORS = """
import random, numpy
def seed(number):
    random.seed(number)
    numpy.random.seed(number)
def draw():
    return random.random(), numpy.random.random()
"""
NUMBAS_GENERATORS = GENERATORS + "import numba\nseed, draw = numba.njit(seed), numba.njit(draw)\n"
MODEL = """
seed(42)
SCALE = 1
def configure(n):
    global SCALE
    SCALE = n
    seed(n)
    return [1, 2, 3]
def after_imports(threads, n):
    report(threads, n)
def after_setup(threads, data):
    report(threads, SCALE * sum(data))
def report(*words):
    numbers = draw()
    if "PASCAL_WARMING_UP" not in os.environ:
        tell(*words, *numbers)
"""


@pytest.fixture
def told(project, side_channel):
    """Gives the different things that the runs of a kernel told."""

    def run(model, function, inputs=(100, 200)):
        project.write("model.py", TELL_IN_PYTHON + model)
        settings = f"inputs={list(inputs)}, thread_check=False, repetitions=2, budget=0"
        project.test(settings, f"import model\npascal.run(pascal.function({function}))")
        start = project.spawn if "numba" in model else project.run  # Numba does not survive being unloaded.
        start().assert_outcomes(passed=1)
        return set(side_channel.take())

    return run


def first_numbers(seed):
    return f"{random.Random(seed).random()} {np.random.RandomState(seed).random()}"


@pytest.mark.parametrize("warmup", [0, 2])
def test_the_seeds_of_the_imports_hold_in_every_run(told, warmup):
    seen = told(GENERATORS + MODEL, f"model.after_imports, warmup={warmup}")
    assert seen == {f"{threads} {n} {first_numbers(42)}" for threads in (1, 2) for n in (100, 200)}


@pytest.mark.parametrize("warmup", [0, 2])
def test_each_input_gets_the_seeds_and_globals_of_its_own_set_up(told, warmup):
    seen = told(GENERATORS + MODEL, f"model.after_setup, setup=model.configure, warmup={warmup}")
    assert seen == {f"{threads} {6 * n} {first_numbers(n)}" for threads in (1, 2) for n in (100, 200)}


@pytest.mark.parametrize(
    ("function", "size", "seed"),
    [("model.after_imports", 100, 42), ("model.after_setup, setup=model.configure", 600, 100)],
    ids=["imports", "set-up"],
)
def test_numbas_seeds_outlast_the_warm_up_and_the_fork(told, function, size, seed):
    numba = pytest.importorskip("numba")

    @numba.njit
    def alone(number):
        random.seed(number)
        np.random.seed(number)
        return random.random(), np.random.random()

    expected = " ".join(map(str, alone(seed)))
    seen = told(NUMBAS_GENERATORS + MODEL, function, inputs=[100])
    assert seen == {f"{threads} {size} {expected}" for threads in (1, 2)}


@pytest.mark.parametrize("warmup", [0, 1])
def test_an_unseeded_set_up_gives_every_count_the_same_data(told, warmup):
    model = "def make(n): return n, os.urandom(16).hex()\ndef kernel(threads, data): tell(threads, *data)"
    seen = [line.split() for line in told(model, f"model.kernel, setup=model.make, warmup={warmup}")]
    assert sorted((threads, n) for threads, n, _ in seen) == [(t, n) for t in "12" for n in ("100", "200")]
    assert len({data for _, _, data in seen}) == 2


def test_stack_samples_never_reach_a_descriptor_that_the_kernel_closed_and_reused(project, side_channel):
    project.write("test_it.py", TELL_IN_PYTHON + """
import pathlib, time
def kernel(threads, _):
    samples = pathlib.Path(os.environ["PASCAL_TRACE"], f"{os.getpid()}.python")
    def size(): return samples.stat().st_size if samples.exists() else 0
    time.sleep(0.2)
    os.closerange(3, 64)
    reused = [os.memfd_create("reused") for _ in range(3, 64)]
    before = size()
    time.sleep(0.2)
    tell("sampled" if size() > before else "plain", sum(os.fstat(each).st_size for each in reused))
def test_it(pascal):
    assert pascal.run(kernel, repetitions=1, thread_check=False).findings
""")  # fmt: skip
    project.run().assert_outcomes(passed=1)
    assert set(side_channel.take()) == {"plain 0", "sampled 0"}
