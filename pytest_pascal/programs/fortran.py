"""Whether a Fortran source is meant for the preprocessor, and what it reads if it is not."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from pytest_pascal.programs.ordering import USES

DIRECTIVE = r"^#\s*(if|ifdef|ifndef|include|define|undef|error|warning)\b"
PREDEFINED = r"\b(__[A-Z][A-Z0-9_]*__|_OPENMP)\b"
INCLUDES = r"""^\s*(?:[!c*]\$\s)?\s*include\s*['"]([^'"\n]+)"""


def _values(option: str, flags: Sequence[str]) -> list[str]:
    """Lists the values of `-Ifolder` and `-I folder` alike."""
    pairs = zip(flags, [*flags[1:], ""], strict=False)
    return [flag.removeprefix(option) or after for flag, after in pairs if flag.startswith(option)]


def needs_preprocessor(source: Path, flags: Sequence[str]) -> bool:
    """Says whether the source is to be preprocessed.

    The preprocessor takes `/*` and a last backslash in a comment for C's, and deletes statements. So a
    lower-case suffix gets it only where the source has directives, or uses a macro."""
    if asked := [flag for flag in flags if flag in ("-cpp", "-nocpp")]:
        return asked[-1] == "-cpp"
    text = source.read_text(errors="replace")
    macros = [rf"\b{re.escape(re.split('[=(]', value)[0])}\b" for value in _values("-D", flags)]
    code = re.sub(r"""('[^'\n]*'|"[^"\n]*")|!(?!\$).*""", "", text)
    return bool(
        source.suffix.isupper()
        or re.search(DIRECTIVE, text, re.MULTILINE)
        or re.search("|".join([PREDEFINED, *macros]), code)
    )


def files_read(source: Path, flags: Sequence[str], cwd: Path) -> list[str]:
    """Gives the included files and modules, wherever they may be found.

    Without its preprocessor, gfortran does not list them."""
    folders = [source.parent, cwd, *(cwd / folder for folder in _values("-I", flags))]
    read, waiting = {source}, [source]
    while waiting:
        text = waiting.pop().read_text(errors="replace")
        for name in re.findall(INCLUDES, text, re.MULTILINE | re.IGNORECASE):
            found = {folder / name for folder in folders} - read
            read |= found
            waiting += filter(Path.is_file, found)
        modules = re.findall(USES, text.lower(), re.MULTILINE)
        read |= {folder / f"{module}.mod" for folder in folders for module in modules}
    return sorted(map(str, read))
