"""Flags and ini keys. Imported by every pytest run: keep it light."""

from __future__ import annotations

import itertools
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_pascal.errors import SettingError, suggestion
from pytest_pascal.settings.cluster import CLUSTER_SPECS, ClusterSettings, resolve_cluster
from pytest_pascal.settings.measuring import SPECS, parse_seconds, parse_setting

LATEST = "\0latest"  # --pascal-compare or --pascal-save without a value
VALUE_FLAGS = {
    "json": ("DIR", "one PaScal JSON file for each sweep (default .pascal/json)"),
    "store": ("DIR", "where records are kept (default .pascal/store)"),
    "against": ("GIT_REF", "build that commit too, measure both, and fail on a regression"),
    "install": ("COMMAND", "how to build and install the other commit, where pip install . does not serve"),
    "total-budget": ("SECONDS", "time for all scalability tests; those left undecided are inconclusive"),
    "html": ("FILE", "write a self-contained HTML report"),
    "markdown": ("FILE", "write a Markdown summary, and add it to GitHub's step summary"),
    "code-quality": ("FILE", "write the blamed lines as a GitLab Code Quality report"),
}
SWITCHES = {
    "skip": "leave out the scalability tests",
    "only": "run only the scalability tests",
    "strict": "make inconclusive tests fail",
    "first-run": "let a comparison pass although there is nothing to compare with yet",
    "dry-run": "print each plan and its likely cost, or the cluster jobs, and run nothing",
    "resume": "keep the finished runs of interrupted cluster jobs, and measure only the rest",
}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("pascal", "parallel scalability (pytest-pascal)")
    for name, spec in (SPECS | CLUSTER_SPECS).items():
        about = f"{spec['about']}: {spec['expects']}"
        parser.addini(f"pascal_{name}", about, default=None)
        flag, about = f"--pascal-{name.replace('_', '-')}", about.replace("%", "%%")
        if name == "oversubscribe":
            group.addoption(flag, action="store_const", const=True, help=spec["about"])
        elif spec["flag"]:
            group.addoption(
                flag, action="append" if name == "setup" else "store", metavar=name.upper(), help=about
            )
    parser.addini("pascal_total_budget", VALUE_FLAGS["total-budget"][1], default=None)
    parser.addini("pascal_install", VALUE_FLAGS["install"][1], default=None)
    for name, (metavar, about) in VALUE_FLAGS.items():
        group.addoption(f"--pascal-{name}", metavar=metavar, help=about)
    about = "regressions in tests with this in their id are shown as accepted, and pass; may be repeated"
    group.addoption("--pascal-accept", action="append", default=[], metavar="TEXT", help=about)
    group.addoption("--pascal-save", nargs="?", const=LATEST, metavar="NAME", help="store this run's record")
    about = "fail on a regression against a stored record (default: the latest)"
    group.addoption("--pascal-compare", nargs="?", const=LATEST, metavar="NAME_OR_COMMIT", help=about)
    for name, about in SWITCHES.items():
        group.addoption(f"--pascal-{name}", action="store_true", help=about)


def _ini(config: pytest.Config, names: list[str]) -> dict[str, object]:
    """Read raw: pytest gives a key one type, but in TOML `1`, `[1, 2]` and "auto" all make sense."""
    raw: Any = config._inicfg if hasattr(config, "_inicfg") else config.inicfg
    values = {key: getattr(value, "value", value) for key, value in raw.items()}
    if pytest.version_tuple < (9,):  # which keeps -o apart
        values |= dict(pair.partition("=")[::2] for pair in config.getoption("override_ini") or ())
    keys = [f"pascal_{name}" for name in names]
    for key in values:
        if key.startswith(("pascal_", "pascal-")) and key not in keys:  # it might have been a threshold
            raise SettingError(f"unknown ini key {key!r}. {suggestion(key, keys)}")
    return {name: values[key] for name, key in zip(names, keys, strict=True) if values.get(key, "") != ""}


@dataclass(frozen=True)
class Options:
    flags: dict[str, object]
    ini: dict[str, object]
    cluster: ClusterSettings
    json: Path | None
    store: Path | None
    html: Path | None
    markdown: Path | None
    code_quality: Path | None
    against: str | None
    accept: list[str]
    save: str | None
    compare: str | None
    skip: bool
    only: bool
    strict: bool
    first_run: bool
    total_budget: float
    details: bool  # -v shows every test's table and notes
    verbose: bool  # -vv shows every test's diagnosis
    install: str | None = None

    @property
    def comparing(self) -> bool:
        return bool(self.against or self.compare)

    @property
    def has_output(self) -> bool:
        return bool(self.comparing or self.html or self.markdown or self.code_quality or self.save)


def _check_not_a_test(config: pytest.Config, flag: str, value: str | None) -> None:
    """Refuses a test's path as a flag's value. A flag whose value is optional swallows the path after it."""
    given = config.invocation_params
    apart = value and (flag, value) in itertools.pairwise(given.args)
    if value and apart and (given.dir / value.partition("::")[0]).exists():
        raise SettingError(
            f"{flag} took {value!r} as a record's name. Put test paths before it, or write {flag}=NAME."
        )


def _total_budget(value: object) -> float:
    return math.inf if value is None else parse_seconds("--pascal-total-budget", value)


def _command(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise SettingError(f'pascal_install must be a line for the shell, such as "pip install ."; got {value!r}')


def read_options(config: pytest.Config) -> Options:
    def flag(name: str) -> Any:
        value = config.getoption(f"pascal_{name}", None)
        if any(
            isinstance(each, str) and not each.strip() for each in (value if name == "accept" else [value])
        ):
            raise SettingError(
                f"--pascal-{name.replace('_', '-')} is empty. Give it a value, or leave it out. "
                "Is a variable unset?"
            )
        return value

    def path(name: str) -> Path | None:
        return config.invocation_params.dir / os.path.expanduser(flag(name)) if flag(name) else None

    names = [*SPECS, *CLUSTER_SPECS, "total_budget", "install"]
    flags = {name: value for name in names if (value := flag(name)) is not None}
    ini = _ini(config, names)
    for name in ("save", "compare"):
        _check_not_a_test(config, f"--pascal-{name}", flag(name))
    for name in SPECS:
        for values, source in (
            (flags, f"--pascal-{name.replace('_', '-')}"),
            (ini, f"the ini key pascal_{name}"),
        ):
            if name in values:
                parse_setting(name, values[name], source)
    for first, second in (("skip", "only"), ("against", "compare")):
        if flag(first) and flag(second):
            raise SettingError(f"--pascal-{first} and --pascal-{second} exclude each other: choose one")
    cluster = {name: value for name, value in (ini | flags).items() if name in CLUSTER_SPECS}
    return Options(
        flags={name: value for name, value in flags.items() if name in SPECS},
        ini={name: value for name, value in ini.items() if name in SPECS},
        cluster=resolve_cluster(cluster, flag("dry_run"), flag("resume")),
        total_budget=_total_budget((ini | flags).get("total_budget")),
        install=_command((ini | flags).get("install")),
        accept=flag("accept"),
        json=path("json"),
        store=path("store"),
        details=config.getoption("verbose", 0) > 0,
        code_quality=path("code_quality"),
        verbose=config.getoption("verbose", 0) > 1,
        html=path("html"),
        markdown=path("markdown"),
        **{
            name: flag(name) for name in ("against", "save", "compare", "skip", "only", "strict", "first_run")
        },
    )
