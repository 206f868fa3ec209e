"""`pytest-pascal history` over 500 records of ten tests, beside merely parsing the same files."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.harness import header, row
from pytest_pascal.store.reading import read_any
from pytest_pascal.store.records import write_record

RECORDS, TESTS = 500, 10
SAMPLE = Path(__file__).parent.parent / "tests/records/version-1.json"
HISTORY = "from pytest_pascal.cli.main import main; raise SystemExit(main())"


def _fill(store: Path, count: int, with_trends: bool) -> None:
    record = read_any(SAMPLE)
    sweeps = [replace(record.sweeps[0], name=f"test_{number}", reference=None) for number in range(TESTS)]
    write_record(store / "0.json", replace(record, sweeps=sweeps))
    document = json.loads((store / "0.json").read_text())
    for sweep in () if with_trends else document["sweeps"]:
        del sweep["trend"]
    body = json.dumps(document.pop("sweeps"), separators=(",", ":"))
    for number in range(count):
        head = json.dumps(document | {"created": number + 1, "commit": f"{random.getrandbits(160):040x}"})
        (store / f"{number}.json").write_text(f'{head[:-1]},"sweeps":{body}}}')


def _history(store: Path) -> tuple[str, str]:
    command = [sys.executable, "-c", HISTORY, "history", f"--store={store}"]
    env = os.environ | {"XDG_CACHE_HOME": str(store / "cache")}
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env).pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.1f} s", f"{usage.ru_maxrss >> 10} MB"


def main(effort: float, only: str) -> None:
    header(["Records", "CPU time", "Peak memory", "json.loads of the files"])
    for with_trends in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            _fill(store := Path(folder), max(round(RECORDS * effort), 2), with_trends)
            begun = time.process_time()
            for path in store.glob("*.json"):
                json.loads(path.read_bytes())
            parsing = f"{time.process_time() - begun:.1f} s"
            for name in ["as saved now"] if with_trends else ["of the first release", "the same, again"]:
                row(name, *_history(store), parsing)
