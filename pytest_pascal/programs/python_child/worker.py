"""The process in which a Python kernel runs, or from which its runs are forked (server.py)."""

from __future__ import annotations

import os
import pickle
import sys
from pathlib import Path

from pytest_pascal.programs.python_child import counterpart, forking, server
from pytest_pascal.programs.python_child.call import Loaded


def main(parcel_file: str, threads: str, input_file: str) -> None:
    sys.excepthook = forking.show_failure
    parcel = pickle.loads(Path(parcel_file).read_bytes())
    channel = server.take_channel() if server.SERVE in os.environ else None
    with counterpart.telling_new_code(parcel):
        loaded = Loaded(parcel, int(threads))
        if channel:
            server.Server(loaded, channel).serve()
        else:
            loaded.run(loaded.input(input_file))


if __name__ == "__main__":
    main(*sys.argv[1:])
