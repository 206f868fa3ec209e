"""Energy from RAPL's powercap files."""

from __future__ import annotations

import threading
from pathlib import Path

POWERCAP = Path("/sys/class/powercap")
READ_SECONDS = 20.0  # a busy package's counter takes some minutes to wrap


class Meter:
    """Joules over all packages and their memory, between `start` and `stop`."""

    def __init__(self, root: Path = POWERCAP) -> None:
        self._ranges: dict[Path, int] = {}
        for zone in sorted(root.glob("intel-rapl:*")):
            try:
                # Other zones lie inside a package (core, uncore) or around it (psys).
                if (zone / "name").read_text().startswith(("package", "dram")):
                    int((zone / "energy_uj").read_text())
                    self._ranges[zone / "energy_uj"] = int((zone / "max_energy_range_uj").read_text())
            except (OSError, ValueError):
                continue

    @property
    def available(self) -> bool:
        return bool(self._ranges)

    def start(self) -> None:
        if not self.available:
            return
        self._last: dict[Path, int] = {}
        self._microjoules: int | None = 0
        self._read()
        self._stopping = threading.Event()
        self._reader = threading.Thread(target=self._keep_reading, daemon=True)
        self._reader.start()

    def stop(self) -> float | None:
        if not self.available:
            return None
        self._stopping.set()
        self._reader.join()
        self._read()
        return None if self._microjoules is None else self._microjoules / 1e6

    def _keep_reading(self) -> None:
        while not self._stopping.wait(READ_SECONDS):
            self._read()

    def _read(self) -> None:
        try:
            for counter, limit in self._ranges.items():
                now = int(counter.read_text())
                if self._microjoules is not None:
                    self._microjoules += (now - self._last.get(counter, now)) % (limit + 1)
                self._last[counter] = now
        except (OSError, ValueError):
            self._microjoules = None
