"""What a run computed. It is kept for the test's own checks, and never stored in a record."""

from __future__ import annotations

from msgspec import Struct


class Output(Struct, frozen=True):
    stdout: str = ""
    stderr: str = ""
    returned: bytes = b""  # a Python kernel's return value, pickled; empty for None
    stdout_cut: bool = False  # its middle is missing
    not_returned: str = ""  # why a return value is missing
    abridged: bool = False  # a run that keeps its whole output would have more
