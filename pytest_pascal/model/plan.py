"""Everything about a sweep that is known before its first run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct

from pytest_pascal.model.cell import Cell
from pytest_pascal.model.target import Target


class Hardware(Struct, frozen=True):
    cpu: str = ""
    architecture: str = ""
    cores: int = 0
    hostname: str = ""
    kernel: str = ""
    cache_bytes: int = 0  # the largest CPU cache


class Plan(Struct, frozen=True):
    name: str
    inputs: Sequence[str]
    cells: Sequence[Cell]  # the first has the fewest workers
    command: str = ""
    program: str = ""
    mpi: str = ""  # the launcher
    python: bool = False
    scaling: str = "strong"
    estimator: str = "auto"
    instrument: str = "auto"
    rate: str = "1"
    region: str | None = None
    reported_time: str = ""  # as the setting. `region` is then a name, and the program gives its time.
    gaps: bool = False
    idle: float = 0.0
    seed: int = 0
    root: str = ""  # locations are relative to it
    fingerprint: str = ""  # of the code that ran
    origin: str = ""  # its path
    toolchain: str = ""
    hardware: Hardware = Hardware()
    left_out: Sequence[Cell] = ()
    why_left_out: str = ""
    usable: int = 0  # CPUs, on all its nodes; 0 where a record does not say
    crowded: Sequence[int] = ()  # counts measured beyond the usable cores
    unjudged: Mapping[int, str] = {}  # workers: why such counts are not gated
    limits: Mapping[int, float] = {}  # workers: lowest efficiency allowed
    predict: Sequence[int] = ()  # workers at which commits' predicted times are compared, if not measured
    target: Target | None = None  # that times are predicted for, unless it is the built-in one
    foreign: bool = False  # read from PaScal JSON
    by_medians: bool = False  # Its efficiencies were shown as ratios of medians, as in older records.
    counted: bool = True  # False: the file names no core counts

    def baseline(self, cell: Cell) -> Cell:
        """Gives the fewest workers, at the same input; under weak scaling, at the first."""
        fewest = self.cells[0] if self.cells else cell
        return fewest if self.scaling == "weak" else Cell(cell.input, fewest.ranks, fewest.threads)

    @property
    def asked(self) -> list[Cell]:
        """Lists the cells, with those that the machine lacks the cores for."""
        return [*self.cells, *self.left_out]

    @property
    def timed_counts(self) -> set[int]:
        """Gives the counts that had a CPU for every worker."""
        return {cell.workers for cell in self.cells}.difference(self.crowded)

    def cells_at(self, workers: int) -> list[Cell]:
        """Lists the cells of any count. Under weak scaling it has its own input, or else the last."""
        inputs = sorted({cell.input for cell in self.asked})
        if self.scaling == "weak":
            inputs = [cell.input for cell in self.asked if cell.workers == workers][:1] or inputs[-1:]
        return [Cell(index, workers, 1) if self.mpi else Cell(index, 1, workers) for index in inputs]

    def describe(self, cell: Cell) -> str:
        threads = f"{cell.threads} thread{'s' * (cell.threads != 1)}"
        ranks = f"{cell.ranks} rank{'s' * (cell.ranks != 1)}"
        counts = "an unknown count" if not self.counted else f"{ranks} x {threads}" if self.mpi else threads
        given = self.inputs[cell.input] or ("without arguments" if len(self.inputs) > 1 else "")
        return f"{counts}, {'input ' * bool(self.inputs[cell.input])}{given}" if given else counts

    def tag(self, cell: Cell) -> str:
        """Names a cell for other tools to key on."""
        ranks, given = f"ranks={cell.ranks}," if self.mpi else "", self.inputs[cell.input]
        return f"{ranks}threads={cell.threads}" + (f",input={given}" if given else "")
