"""Reads PaScal JSON, ours and the PaScal Analyzer's of 2019 onwards. Raises ValueError with the cause."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from pytest_pascal.model import MARKED, PROGRAM, Cell, Hardware, Region, Run, Sweep
from pytest_pascal.model.runs import TimedRun
from pytest_pascal.settings.inputs import abridged
from pytest_pascal.settings.measuring import MAX_CELLS
from pytest_pascal.store.pascal_writer import COLUMNS, ENERGY
from pytest_pascal.trace.spans import Spans

OURS = "pytest-pascal run "
FAILED_RUN = 0.01  # seconds; the Analyzer keeps no exit status
MAX_COUNT = 10**7
MAX_REGIONS = 5000


def _expect(value: object, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        names: dict[type, str] = {dict: "an object", list: "a list", str: "text"}
        raise ValueError(f"{what} is {'missing' if value is None else 'not ' + names[kind]}")
    return value


def _number(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not abs(value) < 1e15:
        raise ValueError(f"{what} is {'missing' if value is None else f'{value!r:.40}, not a number'}")
    return float(value)


def _whole(text: str, what: str, least: int) -> int:
    if not re.fullmatch(r"\s*\d{1,8}(\.0*)?\s*", text) or not least <= float(text) <= MAX_COUNT:
        raise ValueError(f"{what} is {text!r:.40}, not a whole number from {least} to {MAX_COUNT}")
    return int(float(text))


def ordered_arguments(command: str, arguments: list[str]) -> list[str] | None:
    """Puts the inputs in order.

    The Analyzer shuffles them. The command has them in order, with its quoting lost, so at each position the
    longest one that fits is taken."""
    for flag in re.finditer(r"(?:^|\s)(?:-i|--ipts)[ =]?", command):
        position, left, ordered = flag.end(), sorted(arguments, key=len, reverse=True), []
        while left:
            ends = "," if len(left) > 1 else ", "
            fitting = (text for text in left if command.startswith(text, position))
            text = next(
                (text for text in fitting if (command[position + len(text) :][:1] or " ") in ends), None
            )
            if text is None:
                break
            left.remove(text)
            ordered.append(text)
            position += len(text) + 1
        if not left:
            return ordered
    return None


def _labels(config: dict[str, Any], command: str, warnings: list[str]) -> list[str]:
    arguments = [
        "" if text is None else str(text)
        for text in _expect(config.get("arguments") or [], list, '"arguments"')
    ]
    if len(arguments) > 1 and not command.startswith(OURS):
        ordered = ordered_arguments(command, arguments) if len(arguments) <= 2000 else None
        if ordered is None:
            warnings.append('The order of the inputs is not in "command", so their labels may be shuffled.')
        arguments = ordered or arguments
    return [text.strip() for text in arguments]


@dataclass
class _Reader:
    command: str
    columns: list[str]
    regions: dict[str, Region] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def run(self, key: str, entry: dict[str, Any], cell: Cell, repetition: int) -> Run:
        if "start_time" not in entry and "total_time" in entry:
            start, seconds = 0.0, _number(entry["total_time"], f"total_time of run {key}")
        else:
            start = _number(entry.get("start_time"), f"start_time of run {key}")
            seconds = _number(entry.get("stop_time"), f"stop_time of run {key}") - start
        if seconds < 0:
            raise ValueError(f"run {key} stops before it starts")
        times, energy = {PROGRAM: seconds}, None
        if isinstance(entry.get(ENERGY), (int, float)):
            energy = _number(entry[ENERGY], f"the energy of run {key}")
        marked: dict[str, Spans] = {}
        for name, rows in _expect(entry.get("regions") or {}, dict, f"regions of run {key}").items():
            if _expect(rows, list, f"region {name} of run {key}"):
                name = f"region {name}" if name in (PROGRAM, MARKED) else name.replace("@", " at ")
                spans = self._region(name, rows, f"a row of region {name} in run {key}")
                times[name] = spans.seconds
                marked |= {name: spans} if self.regions[name].stop_line else {}
        if marked:
            reach = max(spans.stop[-1] for spans in marked.values()) - min(
                spans.start[0] for spans in marked.values()
            )
            # Our one row for each region hides that two of them took turns.
            outermost = sum(times[name] for name in marked if "." not in name) * self.command.startswith(OURS)
            times[MARKED] = max(float(reach), min(outermost, seconds))
        return TimedRun(cell, repetition, start, seconds, times, energy=energy)

    def _region(self, name: str, rows: list[Any], what: str) -> Spans:
        """Rows of many threads count as the time that they cover."""
        first, last = self.columns.index("start_time"), self.columns.index("stop_time")
        try:
            start, stop = (np.array([row[at] for row in rows]) for at in (first, last))
            sound = all(
                times.ndim == 1 and times.dtype.kind in "if" and (abs(times) < 1e15).all()
                for times in (start, stop)
            )
        except (TypeError, IndexError, KeyError, ValueError):
            sound = False
        if not sound:
            raise ValueError(f"{what} does not start with two times")
        if name not in self.regions:
            if len(self.regions) == MAX_REGIONS:
                raise ValueError(f"it has more than {MAX_REGIONS} regions, which is the limit")
            row = dict(zip(self.columns, rows[0], strict=False))
            lines = [
                line if type(line := row.get(column)) is int and 0 < line < MAX_COUNT else 0
                for column in COLUMNS[2:4]
            ]
            self.regions[name] = Region(str(row.get("filename", "")), lines[0], lines[1])
        if (stop < start).any():
            self.warnings.append(f"Region {name} has rows that stop before they start. They are left out.")
        return Spans.covering(start.astype(float), np.maximum(start, stop).astype(float))


def _describe(name: str, config: dict[str, Any], fields: list[str]) -> Sweep:
    command = str(config.get("command") or "")
    rate = re.search(r" --rate (\S+)( --scaling weak)?( -g)?$", command) if command.startswith(OURS) else None
    return Sweep(
        name=name,
        inputs=[],
        cells=[],
        command=command,
        program=str(config.get("pkg") or ""),
        mpi=str(config.get("mpi_runtimer") or "mpi") if "ranks" in fields else "",
        scaling="weak" if rate and rate[2] else "strong",
        rate=rate[1] if rate else "1",
        hardware=Hardware(hostname=str(config.get("hostname") or ""), kernel=str(config.get("kernel") or "")),
        foreign=True,
        counted="cores" in fields or "ranks" in fields,
    )


def read_pascal(document: dict[str, Any], name: str) -> Sweep:
    config, data = (
        _expect(document.get("config"), dict, '"config"'),
        _expect(document.get("data"), dict, '"data"'),
    )
    descriptor = _expect(config.get("data_descriptor"), dict, '"data_descriptor" in "config"')
    fields = [str(name) for name in _expect(descriptor.get("keys"), list, '"keys" in "data_descriptor"')]
    if not data:
        raise ValueError("it holds no runs")
    try:
        columns = [str(column) for column in descriptor["extras"]["regions"]["values"]]
    except (KeyError, TypeError):
        columns = []
    sweep = _describe(name, config, fields)
    reader = _Reader(sweep.command, columns if set(COLUMNS[:2]) <= set(columns) else COLUMNS)

    parsed = []
    for key in data:
        if key.count(";") != len(fields) - 1:
            raise ValueError(f"the run key {key!r:.60} does not have the fields {';'.join(fields)}")
        values = dict(zip(fields, key.split(";"), strict=True))
        least = {"cores": 1, "ranks": 1, "input": 0, "repetitions": 0}
        numbers = {
            name: _whole(values.pop(name, str(low)), f"{name} in run {key!r:.60}", low)
            for name, low in least.items()
        }
        # Any further field, such as the frequency, makes a column of its own.
        parsed.append((key, numbers, ", ".join(f"{name} {value}" for name, value in values.items())))

    labels = _labels(config, sweep.command, reader.warnings)
    indices = {numbers["input"] for _, numbers, _ in parsed}
    year = re.match(r"\d\d-\d\d-(\d{4})", str(config.get("execdate")))
    from_one = min(indices) >= 1 and (max(indices) == len(labels) or bool(year and int(year[1]) < 2022))
    variants = sorted({variant for _, _, variant in parsed}, key=_numeric_order)
    indices |= set(range(from_one, len(labels) + from_one)) if "input" in fields else set()
    counts = {(numbers["ranks"], numbers["cores"]) for _, numbers, _ in parsed}
    if len(indices) * len(variants) * len(counts) > MAX_CELLS:
        raise ValueError(f"its counts and inputs make more than {MAX_CELLS} cells, which is the limit")
    columns_of = {
        pair: n
        for n, pair in enumerate((index, variant) for index in sorted(indices) for variant in variants)
    }
    inputs, runs = [], []
    for index, variant in columns_of:
        label = (
            labels[index - from_one]
            if index - from_one < len(labels)
            else (f"input {index}" if "input" in fields else "")
        )
        inputs.append(abridged(f"{label} ({variant})" if variant else label))

    for key, numbers, variant in parsed:
        cell = Cell(columns_of[numbers["input"], variant], numbers["ranks"], numbers["cores"])
        runs.append(reader.run(key, _expect(data[key], dict, f"run {key}"), cell, numbers["repetitions"]))
    cells = sorted({run.cell for run in runs}, key=lambda cell: (cell.workers, cell.ranks, cell))
    sweep = replace(sweep, inputs=inputs, cells=cells, runs=runs, regions=reader.regions)
    notes = _notes(sweep, "extras" in descriptor and bool(columns))
    return sweep.with_notes(*notes).with_warnings(*reader.warnings, *_suspect_runs(sweep))


def _numeric_order(variant: str) -> list[float]:
    return [float(number) for number in re.findall(r"\d+\.?\d*", variant)]


def _notes(sweep: Sweep, declares_regions: bool) -> Iterator[str]:
    fewest = min(cell.workers for cell in sweep.cells)
    if not sweep.counted:
        yield "The file names no core counts, so only times are shown."
    elif fewest > 1:
        yield f"There is no one-core run: the smallest count, {fewest}, is the baseline."
    if declares_regions and not sweep.regions:
        yield "Regions are declared, but none was recorded."
    if sweep.command.startswith(OURS) and sweep.rate != "1":
        yield f"Written at rate {sweep.rate}: the times of marked loops are estimates."


def _suspect_runs(sweep: Sweep) -> Iterator[str]:
    if sweep.command.startswith(OURS):
        return
    longest: dict[Cell, float] = {}
    for run in sweep.runs:
        longest[run.cell] = max(longest.get(run.cell, 0.0), run.wall)
    suspects = Counter(run.cell for run in sweep.runs if run.wall < max(FAILED_RUN, longest[run.cell] / 100))
    if suspects:
        yield (
            f"{suspects.total()} of {len(sweep.runs)} runs ended within milliseconds, "
            "or 100 times sooner than their "
            f"repetitions, and may have failed (the first at {sweep.describe(min(suspects))})."
        )
