"""What to measure and how to judge it."""

from __future__ import annotations

import ast
import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import PureWindowsPath
from typing import Any, cast

from pytest_pascal.errors import SettingError, suggestion
from pytest_pascal.settings.parsers import (
    Ambiguous,
    Parser,
    auto_or,
    check_commas,
    choice_setting,
    counts,
    counts_or_none,
    parsed,
    setting,
    share,
    size,
    switch,
    whole,
    within,
)

DEFAULT_RATE = 0.2
DEFAULT_MARGIN = 0.03
# An automatic budget pays for this many rounds, which outvote two outliers, and is at least so many seconds.
AUTOMATIC_ROUNDS, LEAST_AUTOMATIC_BUDGET = 10, 15.0
MAX_THREADS = 1000
MAX_RANKS = 65536
MAX_INPUTS = 10_000
MAX_CELLS = 200_000
MAX_REPETITIONS = 10_000
DEFAULT_PREDICT = (32,)  # the cores of a workstation, or of one socket of a cluster's node

GOOGLE_BENCHMARK = "google-benchmark"
OWN_REGION = re.compile(r"program|loop|\d+(\.\d+)*")
PLACE = re.compile(r"(.*\.\w+) ?: ?(\d{1,9})")
REGIONS = 'a region id, "program", "loop", "FILE:LINE" or a name that the program reports'

Threshold = float | dict[int, float]
SameOutput = bool | re.Pattern[str] | Callable[[Any, Any], object]


_seconds = within(0, 1e7, low_included=True)


def _threshold(limit: Callable[[object], float]) -> Parser:
    def parse(value: object) -> Threshold:
        if isinstance(value, str) and ":" in value:
            pairs = re.split(r"[,;\s]+(?=\d+\s*:)", re.sub(r"[{}'\"]", "", value).strip(" \n,;"))
            value = dict(pair.split(":") for pair in pairs)
        if not isinstance(value, Mapping):
            return limit(value)
        if not value:
            raise ValueError
        return {whole(count, MAX_RANKS): limit(number) for count, number in value.items()}

    return parse


def _region(value: object) -> str:
    """Keeps a name as it is. Only the program can tell whether it has one."""
    if not isinstance(value, (str, int, float, os.PathLike)) or not (text := " ".join(str(value).split())):
        raise ValueError
    if place := PLACE.fullmatch(text):
        return f"{PureWindowsPath(place[1].strip()).as_posix()}:{int(place[2])}"
    return text.lower() if OWN_REGION.fullmatch(text.lower()) else text


def seconds_group(pattern: re.Pattern[str]) -> int:
    others = set(range(1, pattern.groups + 1)) - {pattern.groupindex.get("name")}
    if "seconds" in pattern.groupindex or len(others) == 1:
        return pattern.groupindex.get("seconds") or others.pop()
    raise Ambiguous(f"It has {len(others)} groups that may be the time: write that one as (?P<seconds>...)")


def _reported_time(value: object) -> str:
    """Gives the text of a pattern, which holds its flags. It is empty where the setting is switched off."""
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        flags = "".join(letter for letter in "isx" if value.flags & re.RegexFlag[letter.upper()])
        value = f"(?{flags}){value.pattern}" if flags else value.pattern
    with contextlib.suppress(KeyError):
        if not switch(value):
            return ""
    if not isinstance(value, str):
        raise ValueError
    if re.sub(r"[\s_-]", "", value.lower()) == "googlebenchmark":
        return GOOGLE_BENCHMARK
    try:
        seconds_group(re.compile(value))
    except re.error as error:
        raise Ambiguous(f"As a regular expression, it has a fault: {error}") from None
    return value


def _path(value: object) -> str:
    if not isinstance(value, (str, os.PathLike)) or not (text := os.fsdecode(value).strip()) or "\0" in text:
        raise ValueError
    return text


def _inputs(value: object) -> tuple[object, ...]:
    if isinstance(value, str):  # an ini value: a list as in Python, one input a line, or commas between them
        text = value.strip()
        if "\n" not in text or text.startswith(("[", "(")):
            check_commas(text)
        pieces = [piece.strip(" \t\r,") for piece in text.split("\n" if "\n" in text else ",")]
        value = ast.literal_eval(text) if text.startswith(("[", "(")) else filter(None, pieces)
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


def _same_output(value: object) -> SameOutput | None:
    with contextlib.suppress(KeyError):
        return switch(value) or None
    if callable(value):
        return value
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        return value
    if not isinstance(value, str) or not value:
        raise ValueError
    try:
        return re.compile(value, re.MULTILINE)
    except re.error as error:
        raise Ambiguous(f"As a regular expression, it has a fault: {error}") from None


def _threshold_setting(highest: float, expects: str, about: str) -> Any:
    parse = _threshold(within(0, highest, low_included=True))
    return setting(None, parse, expects + ", or {threads: number}", about, flag=False)


def _share_setting(default: float | None, about: str) -> Any:
    return setting(default, share, "a share of 0 or more, such as 0.1 or 10%", about)


@dataclass(frozen=True)
class Settings:
    threads: tuple[int, ...] | None = setting(
        None, counts(MAX_THREADS), f"counts from 1 to {MAX_THREADS}, such as 1,2,4 or 1:32", "thread counts"
    )
    ranks: tuple[int, ...] | None = setting(
        None, counts(MAX_RANKS), f"counts from 1 to {MAX_RANKS}, such as 1,2,4 or 1:32", "MPI rank counts"
    )
    inputs: tuple[Any, ...] = setting(
        (None,), _inputs, f"a list of 1 to {MAX_INPUTS} inputs", "problem sizes or arguments", flag=False
    )
    rate: float | str | None = setting(
        None,
        auto_or(within(1e-6, 1, low_included=True)),
        "a share above 0 and up to 1, such as 0.2 or 20%, or auto",
        "share of the main loop to run (default 0.2 with marks, and all without)",
    )
    survey: bool | str = setting(
        "auto",
        auto_or(switch),
        "true, false or auto",
        "one full run that short runs are scaled by (default auto)",
    )
    estimator: str = choice_setting("auto", "how the rest of a loop is estimated", "auto", "median")
    verify: str | None = choice_setting(None, "full runs to check estimates against", "none", "spot", "all")
    repetitions: int | str = setting(
        "auto",
        auto_or(lambda value: whole(value, MAX_REPETITIONS)),
        f"a whole number from 1 to {MAX_REPETITIONS}, or auto",
        "runs of each cell (default auto: until the verdict is clear)",
    )
    budget: float | str = setting(
        "auto",
        auto_or(_seconds),
        "seconds, 0 or more, or auto",
        "time for runs that the verdict could do without (default auto: ten rounds, and at least 15)",
    )
    timeout: float = setting(600.0, within(0, 1e6), "seconds, above 0", "time for one run (default 600)")
    exit_codes: tuple[int, ...] = setting(
        (0,),
        counts(255, least=0),
        "statuses from 0 to 255, such as 0,1 or 0:3",
        "a program's exit statuses that count as success (default 0)",
    )
    thread_check: bool = setting(
        True, switch, "true or false", "refuse a run that used another thread count (default true)"
    )
    instrument: str = choice_setting("auto", "what is recorded", "auto", "manual", "none")
    scaling: str = choice_setting("strong", "weak pairs the n-th input with the n-th count", "strong", "weak")
    region: str | None = setting(None, _region, REGIONS, "what thresholds judge")
    reported_time: str | None = setting(
        None,
        _reported_time,
        f'a regular expression with a group for the seconds, "{GOOGLE_BENCHMARK}" or false',
        "judge the time that the program prints (default: only with Google Benchmark)",
    )
    oversubscribe: bool = setting(False, switch, "true or false", "measure counts beyond the usable cores")
    min_efficiency: Threshold | None = _threshold_setting(2, "a fraction such as 0.7", "lowest efficiency")
    min_speedup: Threshold | None = _threshold_setting(1e6, "a number such as 1.5", "lowest speedup")
    min_structural_efficiency: Threshold | None = _threshold_setting(
        1, "a fraction such as 0.7", "lowest structural efficiency, an upper bound"
    )
    min_predicted_efficiency: Threshold | None = _threshold_setting(
        1, "a fraction such as 0.5", "lowest efficiency that is predicted on the target"
    )
    target: str | None = setting(
        None,
        _path,
        "the path of a file that `pytest-pascal doctor --save` wrote",
        "the machine to predict for (default: a two-socket server)",
    )
    margin: float = setting(
        DEFAULT_MARGIN,
        within(0, 1, low_included=True),
        "a fraction such as 0.03 or 3%",
        "how near to its threshold an efficiency may be and get either verdict (default 0.03)",
    )
    max_error: float | None = setting(
        None, within(0, 1), "a fraction above 0, such as 0.05 or 5%", "largest estimation error", flag=False
    )
    tolerance: float = setting(
        0.03,
        within(0, 1, low_included=True),
        "a fraction such as 0.03 or 3%",
        "efficiency that a commit may lose",
    )
    time_tolerance: float | None = _share_setting(
        None, "rise of the parallel time that a commit may cause (default 3 times tolerance)"
    )
    memory_tolerance: float | None = _share_setting(
        None, "rise of peak memory that a commit may cause (default: reported, not judged)"
    )
    predict: tuple[int, ...] | None = setting(
        None,
        counts_or_none(MAX_THREADS),
        f"counts from 1 to {MAX_THREADS}, such as 16,64, or none",
        "further counts at which two commits' predicted times are compared (default 32)",
    )
    max_memory: Threshold | None = setting(
        None,
        _threshold(size),
        'bytes or a size such as "2 GB", or {threads: size}',
        "peak memory",
        flag=False,
    )
    same_output: SameOutput | None = setting(
        None,
        _same_output,
        "true, false, a regular expression, or a function agree(baseline, other)",
        "the result must agree between counts",
    )
    output_tolerance: float | None = _share_setting(
        None, "relative difference allowed in results (default: 1e-6 for floats, none for integers)"
    )

    @property
    def predicted_counts(self) -> tuple[int, ...]:
        """Gives those of `predict`, and those that the test names in any other way."""
        limits = (
            self.min_efficiency,
            self.min_speedup,
            self.min_structural_efficiency,
            self.min_predicted_efficiency,
        )
        named = {count for limit in limits if isinstance(limit, dict) for count in limit}
        named |= {*(self.ranks or self.threads or ())}
        usual = DEFAULT_PREDICT if self.scaling == "strong" else ()  # no input is sized for them
        every = named.union(usual if self.predict is None else self.predict)
        return tuple(sorted(count for count in every if 1 < count <= MAX_THREADS))

    def budget_for(self, round_seconds: float = 0.0) -> float:
        """Gives the budget in seconds, for rounds of this length."""
        if self.budget == "auto":
            return max(AUTOMATIC_ROUNDS * round_seconds, LEAST_AUTOMATIC_BUDGET)
        return float(self.budget)

    @property
    def verification(self) -> str:
        return self.verify or ("spot" if self.max_error else "none")


SPECS = {spec.name: spec.metadata for spec in fields(Settings)}
THRESHOLDS = (
    *("min_efficiency", "min_speedup", "min_structural_efficiency", "min_predicted_efficiency"),
    *("max_error", "max_memory", "same_output"),
)


def parse_setting(name: str, value: object, source: str) -> object:
    if name not in SPECS:
        raise SettingError(f"unknown setting {name!r} in {source}. {suggestion(name, SPECS)}")
    if value is None:
        return getattr(Settings(), name)
    return parsed(name, SPECS[name], value, source)


def split_inputs(text: str) -> list[str]:
    """Splits inputs as the PaScal Analyzer's -i does."""
    try:
        check_commas(text)
    except Ambiguous as why:
        raise SettingError(f"in the inputs on the command line, {why}") from None
    return [piece.strip() for piece in text.split(",")]


def parse_seconds(name: str, value: object) -> float:
    return cast(
        float, parsed(name, {"parse": _seconds, "expects": "seconds, 0 or more"}, value, "the command line")
    )


def resolve(*layers: tuple[str, Mapping[str, object]]) -> Settings:
    """Merges (source, values) layers. The first wins."""
    values: dict[str, Any] = {}
    for source, layer in reversed(layers):
        values.update({name: parse_setting(name, value, source) for name, value in layer.items()})
    settings = Settings(**values)
    if settings.max_error and settings.verify == "none":
        raise SettingError('max_error needs full runs to compare with: use verify="spot" or "all"')
    return settings
