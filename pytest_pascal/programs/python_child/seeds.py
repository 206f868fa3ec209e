"""The state of the random generators that belong to the whole process."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable


class Seeds:
    """Notes it as it is now. Python and Numba seed a fork anew, and a warm-up call draws numbers."""

    def __init__(self) -> None:
        self._setters: list[Callable[[], object]] = []
        for name, getter, setter in (
            ("random", "getstate", "setstate"),
            ("numpy.random", "get_state", "set_state"),
            ("torch", "get_rng_state", "set_rng_state"),
        ):
            with contextlib.suppress(KeyError, AttributeError):  # It is not loaded, or a namesake is.
                module = sys.modules[name]
                self._setters.append(functools.partial(getattr(module, setter), getattr(module, getter)()))
        with contextlib.suppress(KeyError, AttributeError):
            numba = sys.modules["numba._helperlib"]
            for find in (numba.rnd_get_np_state_ptr, numba.rnd_get_py_state_ptr):
                self._setters.append(functools.partial(_set_numba, find, numba.rnd_get_state(find())))

    def restore(self) -> None:
        for setter in self._setters:
            setter()


def _set_numba(find: Callable[[], int], state: object) -> None:
    sys.modules["numba._helperlib"].rnd_set_state(find(), state)
