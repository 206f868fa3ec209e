"""Settings, and the many ways in which people type them. Imported by every pytest run: keep it light."""

from __future__ import annotations

import difflib
import math
import numbers
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, cast

from pytest_pascal.errors import SettingError

DEFAULT_RATE = 0.2
MAX_THREADS = 1000
MAX_RANKS = 65536
MAX_INPUTS = 10_000
MAX_REPETITIONS = 10_000

Threshold = float | dict[int, float]
Parser = Callable[[Any], Any]


def _number(value: object) -> float:
    if isinstance(value, str):
        text = value.strip()
        scale = 100 if text.endswith("%") else 1
        text = text.removesuffix("%")
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise ValueError("the comma is ambiguous")
        value = float(text.replace(",", ".")) / scale
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError
    return float(value)


def _whole(value: object, most: int, least: int = 1) -> int:
    number = _number(value)
    if not number.is_integer() or not least <= number <= most:
        raise ValueError
    return int(number)


def _within(low: float, high: float, low_included: bool = False) -> Callable[[object], float]:
    def parse(value: object) -> float:
        number = _number(value)
        if not low <= number <= high or (number == low and not low_included):
            raise ValueError
        return number

    return parse


def _word(value: object) -> str | None:
    return value.strip().lower() if isinstance(value, str) else None


def _auto_or(parse: Parser) -> Parser:
    return lambda value: "auto" if _word(value) == "auto" else parse(value)


def _choice(*choices: str) -> Parser:
    def parse(value: object) -> str:
        return choices[choices.index(_word(value) or "")]

    return parse


def _counts(most: int) -> Parser:
    def parse(value: object) -> tuple[int, ...]:
        if isinstance(value, str):
            value = re.findall(r"[^\s,;]+", re.sub(r"\s*:\s*", ":", value.strip().strip("[]()")))
        counts: set[int] = set()
        for piece in value if isinstance(value, Iterable) else [value]:
            first, last = piece.split(":") if isinstance(piece, str) and ":" in piece else (piece, piece)
            span = range(_whole(first, most), _whole(last, most) + 1)
            if not span:
                raise ValueError
            counts.update(span)
        if not counts:
            raise ValueError
        return tuple(sorted(counts))

    return parse


def _threshold(highest: float) -> Parser:
    limit = _within(0, highest, low_included=True)

    def parse(value: object) -> Threshold:
        if isinstance(value, str) and ":" in value:
            value = dict(pair.split(":") for pair in re.split(r"[,\n]", value.strip().strip("{}")))
        if not isinstance(value, Mapping):
            return limit(value)
        if not value:
            raise ValueError
        return {_whole(count, MAX_RANKS): limit(number) for count, number in value.items()}

    return parse


def _switch(value: object) -> bool:
    words = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False}
    return (words | {"0": False})[str(value).strip().lower()]


def _region(value: object) -> str:
    text = str(value).strip().lower()
    if not re.fullmatch(r"program|\d+(\.\d+)*", text):
        raise ValueError
    return text


def _inputs(value: object) -> tuple[object, ...]:
    if isinstance(value, str):  # an ini value: one input a line, or commas between them
        value = [piece.strip() for piece in re.split(r"\n" if "\n" in value.strip() else ",", value.strip())]
    if isinstance(value, (Mapping, set, bytes)):
        raise ValueError
    inputs: list[object] = []
    for item in value if isinstance(value, Iterable) else [value]:
        inputs.append(item)
        if len(inputs) > MAX_INPUTS:
            raise ValueError
    if not inputs:
        raise ValueError
    return tuple(inputs)


def _setting(default: Any, parse: Parser, expects: str, about: str, flag: bool = True) -> Any:
    return field(default=default, metadata={"parse": parse, "expects": expects, "about": about, "flag": flag})


def _choice_setting(default: str | None, about: str, *choices: str) -> Any:
    return _setting(default, _choice(*choices), "one of " + ", ".join(choices), about)


def _threshold_setting(highest: float, expects: str, about: str) -> Any:
    return _setting(None, _threshold(highest), expects + ", or {threads: number}", about, flag=False)


@dataclass(frozen=True)
class Settings:
    threads: tuple[int, ...] | None = _setting(
        None, _counts(MAX_THREADS), f"counts from 1 to {MAX_THREADS}, such as 1,2,4 or 1:32", "thread counts"
    )
    ranks: tuple[int, ...] | None = _setting(
        None, _counts(MAX_RANKS), f"counts from 1 to {MAX_RANKS}, such as 1,2,4 or 1:32", "MPI rank counts"
    )
    inputs: tuple[Any, ...] = _setting(
        (None,), _inputs, f"a list of 1 to {MAX_INPUTS} inputs", "problem sizes or arguments", flag=False
    )
    rate: float | str | None = _setting(
        None,
        _auto_or(_within(1e-6, 1, low_included=True)),
        "a share above 0 and up to 1, such as 0.2 or 20%, or auto",
        "share of each marked loop to run (default 0.2)",
    )
    estimator: str = _choice_setting("auto", "how the rest of a loop is estimated", "auto", "median")
    verify: str | None = _choice_setting(None, "full runs to check estimates against", "none", "spot", "all")
    repetitions: int | str = _setting(
        "auto",
        _auto_or(lambda value: _whole(value, MAX_REPETITIONS)),
        f"a whole number from 1 to {MAX_REPETITIONS}, or auto",
        "runs of each cell (default auto: until the verdict is clear)",
    )
    budget: float = _setting(
        15.0,
        _within(0, 1e7, low_included=True),
        "seconds, 0 or more",
        "time for a test's extra runs (default 15)",
    )
    timeout: float = _setting(600.0, _within(0, 1e6), "seconds, above 0", "time for one run (default 600)")
    instrument: str = _choice_setting("auto", "what is recorded", "auto", "manual", "none")
    scaling: str = _choice_setting(
        "strong", "weak pairs the n-th input with the n-th count", "strong", "weak"
    )
    region: str | None = _setting(None, _region, 'a region id, or "program"', "what thresholds judge")
    oversubscribe: bool = _setting(False, _switch, "true or false", "measure counts beyond the usable cores")
    min_efficiency: Threshold | None = _threshold_setting(2, "a fraction such as 0.7", "lowest efficiency")
    min_speedup: Threshold | None = _threshold_setting(1e6, "a number such as 1.5", "lowest speedup")
    min_structural_efficiency: Threshold | None = _threshold_setting(
        1, "a fraction such as 0.7", "lowest structural efficiency, an upper bound"
    )
    max_error: float | None = _setting(
        None, _within(0, 1), "a fraction above 0, such as 0.05 or 5%", "largest estimation error", flag=False
    )
    tolerance: float = _setting(
        0.03,
        _within(0, 1, low_included=True),
        "a fraction such as 0.03 or 3%",
        "efficiency that a commit may lose",
    )

    @property
    def verification(self) -> str:
        return self.verify or ("spot" if self.max_error else "none")


def _name(value: object) -> str:
    if not re.fullmatch(r"[\w.,:+@-]+", str(value).strip()):  # it goes into a job script
        raise ValueError
    return str(value).strip()


def _minutes(value: object) -> float:
    """Slurm's forms: minutes, minutes:seconds, hours:minutes:seconds, and days-hours[:minutes[:seconds]]."""
    days, dash, rest = str(value).strip().rpartition("-")
    parts = [_within(0, 1e6, low_included=True)(part) for part in rest.split(":")]
    scales = (60, 1, 1 / 60) if dash or len(parts) > 2 else (1, 1 / 60)
    minutes = sum(part * scale for part, scale in zip(parts, scales[: len(parts)], strict=True))
    return _within(0, 1e6)(minutes + 1440 * (_whole(days, 365, 0) if dash else 0))


def _lines(value: object) -> tuple[str, ...]:
    texts = value if isinstance(value, (list, tuple)) else [value]
    return tuple(line.strip() for text in texts for line in str(text).splitlines() if line.strip())


@dataclass(frozen=True)
class ClusterSettings:
    scheduler: str = _choice_setting("local", "where to measure", "local", "slurm")
    partition: str | None = _setting(None, _name, "a name", "the cluster's partition")
    account: str | None = _setting(None, _name, "a name", "the account to charge")
    time_limit: float = _setting(
        30.0, _minutes, "minutes, or hours:minutes:seconds", "limit for each job (default 30)"
    )
    nodes: int | None = _setting(
        None,
        lambda value: _whole(value, MAX_RANKS),
        "a whole number",
        "nodes for an MPI job (default: as the ranks need)",
    )
    exclusive: bool = _setting(True, _switch, "true or false", "keep other jobs off the nodes (default true)")
    setup: tuple[str, ...] = _setting(
        (), _lines, "shell lines, such as module load gcc", "run on the node first"
    )
    max_jobs: int = _setting(
        4, lambda value: _whole(value, 1000), "a whole number", "jobs at once (default 4)"
    )
    dry_run: bool = False
    resume: bool = False


CLUSTER_SPECS = {setting.name: setting.metadata for setting in fields(ClusterSettings) if setting.metadata}
SPECS = {setting.name: setting.metadata for setting in fields(Settings)}
THRESHOLDS = ("min_efficiency", "min_speedup", "min_structural_efficiency", "max_error")


def suggestion(name: str, known: Iterable[str]) -> str:
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."


def parse_setting(name: str, value: object, source: str) -> object:
    if name not in SPECS:
        raise SettingError(f"unknown setting {name!r} in {source}. {suggestion(name, SPECS)}")
    if value is None:
        return getattr(Settings(), name)
    return _parse(name, SPECS[name], value, source)


def _parse(name: str, spec: Mapping[str, Any], value: object, source: str) -> object:
    try:
        return spec["parse"](value)
    except (ValueError, TypeError, KeyError, OverflowError):
        shown = repr(value)
        shown = shown if len(shown) < 80 else shown[:77] + "..."
        raise SettingError(f"{name} must be {spec['expects']}; got {shown} in {source}") from None


def parse_seconds(name: str, value: object) -> float:
    return cast(float, _parse(name, SPECS["budget"], value, "the command line"))


def resolve(*layers: tuple[str, Mapping[str, object]]) -> Settings:
    """Merges (source, values) layers. The first wins."""
    values: dict[str, Any] = {}
    for source, layer in reversed(layers):
        values.update({name: parse_setting(name, value, source) for name, value in layer.items()})
    settings = Settings(**values)
    if settings.max_error and settings.verify == "none":
        raise SettingError('max_error needs full runs to compare with: use verify="spot" or "all"')
    return settings


def resolve_cluster(values: Mapping[str, object], dry_run: bool, resume: bool) -> ClusterSettings:
    parsed: dict[str, Any] = {
        name: _parse(name, CLUSTER_SPECS[name], value, "the cluster options")
        for name, value in values.items()
    }
    cluster = ClusterSettings(**parsed, dry_run=dry_run, resume=resume)
    if cluster.scheduler == "local" and (dry_run or resume):
        raise SettingError("a dry run or a resume is for cluster jobs: choose the scheduler slurm too")
    return cluster


def input_arguments(value: object, threads: int) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str):
        try:
            words = shlex.split(value)
        except ValueError as error:
            raise SettingError(f"input {value!r} cannot be split into words: {error}") from None
    elif isinstance(value, (numbers.Number, os.PathLike)):
        words = [str(value)]
    elif isinstance(value, Iterable) and not isinstance(value, (Mapping, bytes)):
        words = [str(word) for word in value]
    else:
        raise SettingError(f"a program's input is a number, a string or a list of arguments; got {value!r}")
    if any("\0" in word for word in words):
        raise SettingError(f"input {value!r} holds a NUL character, which no program can be given")
    return [word.replace("__nt__", str(threads)) for word in words]


def input_label(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, (list, tuple)):
        return shlex.join(map(str, value))
    return str(value)
