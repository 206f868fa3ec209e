"""Finds what a Python kernel is at another commit, and tells code that is new from code that is broken."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from pytest_pascal.programs.python_child.at_commit import sitecustomize
from pytest_pascal.programs.python_child.parcel import Parcel, Unpickler, nested_code

ABSENT_STATUS = 96  # the kernel's code did not exist yet; the last line of stderr says which


def _imports() -> sitecustomize.Imports:
    imports: sitecustomize.Imports = sys.modules["sitecustomize"].IMPORTS
    return imports


def _absent(why: str) -> NoReturn:
    print(f"\n{why}", file=sys.stderr, flush=True)
    os._exit(ABSENT_STATUS)


def _blocks(file: str) -> list[tuple[tuple[str, ...], types.CodeType]]:
    return list(nested_code(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)))


def _shape(code: types.CodeType) -> object:
    return (
        code.co_code,
        code.co_names,
        [each for each in code.co_consts if isinstance(each, (int, float, str))],
    )


def counterpart(code: types.CodeType, file: str) -> types.CodeType | None:
    """Gives the closure or lambda that has the same place in `file`, and needs no variable that this one
    lacks."""
    blocks = _blocks(code.co_filename)
    here = [
        (path, block)
        for path, block in blocks
        if (block.co_name, block.co_firstlineno) == (code.co_name, code.co_firstlineno)
    ]
    if not here:
        return None
    # Several lambdas may share a line.
    path, own = max(
        here, key=lambda found: (_shape(found[1]) == _shape(code), found[1].co_names == code.co_names)
    )
    ours = [block for place, block in blocks if place == path]
    theirs = [block for place, block in _blocks(file) if place == path]
    if len(ours) == len(theirs):
        theirs = [block for twin, block in zip(ours, theirs, strict=True) if twin is own]
    else:
        theirs = [block for block in theirs if _shape(block) == _shape(own)]
    return next((block for block in theirs if set(block.co_freevars) <= set(code.co_freevars)), None)


def _refusal(code: types.CodeType) -> types.CodeType:
    """Makes code that can stand in for that, since it has as many free variables."""
    names = ", ".join(code.co_freevars)
    message = f"{code.co_name} in {code.co_filename} has no counterpart at the commit to compare with"
    source = f"def outer({names}):\n def refuse(*_a, **_k):\n  [{names}]; raise SystemExit({message!r})"
    return list(nested_code(compile(source, "<pytest-pascal>", "exec")))[1][1]


class CommitUnpickler(Unpickler):
    def load(self) -> Any:
        self._travelled: list[types.FunctionType] = []
        value = super().load()
        if self._travelled and type(value) is tuple:  # the kernel and its set-up
            value = tuple(map(self.as_committed, value))
        for function in self._travelled:
            self._rewrite(function)
        return value

    def _rewrite(self, function: types.FunctionType) -> None:
        """For one that some object holds, and that cannot be swapped. It may never be called."""
        code = function.__code__
        if not os.path.isfile(code.co_filename) or not _imports().is_todays(
            os.path.realpath(code.co_filename)
        ):
            return
        function.__code__ = _refusal(code)
        with contextlib.suppress(ImportError):
            module = self.module(function.__globals__.get("__name__", "__main__"))
            then = counterpart(code, module.__file__ or "")
            if then and then.co_freevars == code.co_freevars:
                function.__code__ = then
                function.__globals__.update(vars(module))

    def find_class(self, module: str, name: str) -> Any:
        if name == "_make_function" and "cloudpickle" in module:
            make = super().find_class(module, name)

            def remembering(*arguments: object) -> types.FunctionType:
                self._travelled.append(make(*arguments))
                return self._travelled[-1]

            return remembering
        try:
            return super().find_class(module, name)
        except (ModuleNotFoundError, AttributeError) as error:
            if not _lacked(error, self.parcel):
                raise
            if not (home := self._former_home(module, name.partition(".")[0])):
                _absent(f"{module}.{name} did not exist yet")
        return super().find_class(home, name)

    def _former_home(self, module: str, name: str) -> str | None:
        """Finds where a function was. A function may have moved within its package."""
        package = module.partition(".")[0]
        with contextlib.suppress(ModuleNotFoundError):
            top = importlib.import_module(package)
            if hasattr(top, name):
                return package
            defines = re.compile(rf"^(def|class) {re.escape(name)}\b".encode(), re.MULTILINE)
            homes = [
                ".".join([package, *file.relative_to(folder).with_suffix("").parts]).removesuffix(".__init__")
                for folder in getattr(top, "__path__", ())
                for file in Path(folder).rglob("*.py")
                if defines.search(file.read_bytes())
            ]
            return homes[0] if len(homes) == 1 else None
        return None

    def as_committed(self, value: Any) -> Any:
        """Swaps in the commit's code.

        A closure travels with today's code. This gives it that commit's code and globals."""
        if isinstance(value, functools.partial):
            keywords = {name: self.as_committed(each) for name, each in value.keywords.items()}
            return functools.partial(
                self.as_committed(value.func), *map(self.as_committed, value.args), **keywords
            )
        if not isinstance(value, types.FunctionType):
            return value
        code, imports, name = value.__code__, _imports(), value.__globals__.get("__name__", "")
        written_in = os.path.realpath(code.co_filename)
        travelled = value.__globals__ is not getattr(sys.modules.get(name), "__dict__", None)
        if not travelled or not os.path.isfile(written_in):
            return value
        cells = dict(zip(code.co_freevars, value.__closure__ or (), strict=True))
        for cell in cells.values():  # helpers defined beside it have a past too
            with contextlib.suppress(ValueError):
                helper, cell.cell_contents = cell.cell_contents, None  # emptied first, as one may call itself
                cell.cell_contents = self.as_committed(helper)
        if not imports.is_todays(written_in):
            return value
        module = self.module(name)
        if not (then := counterpart(code, module.__file__ or "")):
            _absent(f"the closure {value.__qualname__} has no counterpart there")
        closure = tuple(cells[variable] for variable in then.co_freevars)
        function = types.FunctionType(then, vars(module), None, value.__defaults__, closure)
        function.__kwdefaults__ = value.__kwdefaults__
        return function


def _lacked(error: BaseException, parcel: Parcel) -> str:
    """Says what the error asks of the project that the commit shows no trace of.

    Else it is a real failure."""
    name = getattr(error, "name", None) or ""
    if isinstance(error, ModuleNotFoundError):
        stem = name.rpartition(".")[2]
        ours = _imports().is_pinned(name) or name in parcel.homes
        return name if ours and not _mentions(Path(parcel.commit_folder, "tree"), stem) else ""
    found = re.search(r"(?:import name|attribute) '([\w.]+)'", str(error))
    if not found or not isinstance(error, (ImportError, AttributeError)) or "partially" in str(error):
        return ""
    owner = sys.modules.get(name) if isinstance(error, ImportError) else getattr(error, "obj", None)
    if pickled := re.search(r"on <module '([\w.]+)'", str(error)):
        owner = sys.modules.get(pickled[1])
    if not isinstance(owner, types.ModuleType):
        owner = sys.modules.get((owner if isinstance(owner, type) else type(owner)).__module__)
    file, wanted = getattr(owner, "__file__", None) or "", found[1].partition(".")[0]
    if not file.startswith(parcel.commit_folder):
        return ""
    named = file.endswith(".py") and re.search(rf"\b{wanted}\b".encode(), Path(file).read_bytes())
    return "" if named else f"{getattr(owner, '__name__', '')}.{wanted}"


def _mentions(tree: Path, stem: str) -> bool:
    """Says whether the commit has a file that could make this module, or a build file that names it."""
    word = re.compile(rf"\b{re.escape(stem)}\b".encode())
    for folder, folders, names in os.walk(tree):
        folders[:] = [name for name in folders if name != ".git"]
        if "__init__.py" in names and os.path.basename(folder) == stem:
            return True
        for name in names:
            builds = name in ("setup.py", "meson.build", "CMakeLists.txt", "pyproject.toml", "Cargo.toml")
            if name.partition(".")[0] == stem or (builds and word.search(Path(folder, name).read_bytes())):
                return True
    return False


@contextlib.contextmanager
def telling_new_code(parcel: Parcel) -> Iterator[None]:
    """Explains a failure at the other commit.

    Today's kernel may ask for what the commit's package did not have yet."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        if parcel.borrowed and (lacked := _lacked(error, parcel)):
            _absent(f"{lacked} did not exist yet")
        raise


def check_origins(parcel: Parcel) -> None:
    _imports().check()
    own = (file for file in sitecustomize.loaded_files() if file.startswith(parcel.commit_folder))
    if parcel.borrowed and not any(own):
        _absent("its tests lack the kernel, which uses no other code of the repository")
