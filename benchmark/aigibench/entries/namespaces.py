"""Let each of the user's files see its own neighbours, although two folders have a `utils.py`.

While a namespace is entered, its folder leads `sys.path` and its modules are in `sys.modules`, as
if the file ran as a script. On leaving, both are put back as they were.
"""

import importlib
import site
import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import ClassVar

_INSTALLED = tuple(
    {*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")}
)


def _top(name: str) -> str:
    return name.partition(".")[0]


def is_own(name: str) -> bool:
    """Whether the module of this name is the user's code: no library, and no part of aigibench."""
    if (top := _top(name)) in sys.stdlib_module_names - {"__main__"} or top == "aigibench":
        return False
    attributes = getattr(sys.modules.get(top), "__dict__", {})
    place = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), "")
    return not str(place).startswith(_INSTALLED)


def _is_own_package(name: str) -> bool:
    """Libraries also register modules that have no file, which must stay."""
    has_file = {"__file__", "__path__"} & getattr(sys.modules[name], "__dict__", {}).keys()
    return "." not in name and name != "aigibench_zoo" and bool(has_file) and is_own(name)


class Namespace:
    _entered: ClassVar[list["Namespace"]] = []

    def __init__(self, folder: Path) -> None:
        importlib.invalidate_caches()
        self.modules: dict[str, ModuleType] = {}
        self._path = [str(folder), *sys.path]
        self._shadowed: dict[str, bool] = {}
        self._folder = folder
        self._others: int | None = None  # how many other modules there were when `_hides` was made

    def __deepcopy__(self, memo: object) -> "Namespace":
        return self

    def _shadows(self, top: str) -> bool:
        """Whether this folder has another module of that name, or a newer text of the same."""
        if top not in self._shadowed:
            found = not top.startswith(("aigibench", "__")) and top not in sys.stdlib_module_names
            spec = PathFinder.find_spec(top, [str(self._folder)]) if found else None
            same = spec and spec.origin in (None, getattr(sys.modules.get(top), "__file__", ""))
            self._shadowed[top] = spec is not None and (is_own(top) or not same)
        return self._shadowed[top]

    def _open(self) -> None:
        if len(sys.modules) != self._others:
            tops = {_top(name) for name in sys.modules}
            taken = set(filter(self._shadows, tops)) | set(map(_top, self.modules))
            self._hides = [name for name in sys.modules if _top(name) in taken]
        self._hidden = {name: sys.modules.pop(name) for name in self._hides if name in sys.modules}
        self._outside = sys.path[:], sys.dont_write_bytecode
        # Cached bytecode can hide an edit made within the same second.
        sys.path[:], sys.dont_write_bytecode = self._path, True
        sys.modules.update(self.modules)
        self._known = len(sys.modules)

    def _close(self) -> None:
        new = list(sys.modules)[self._known :] if len(sys.modules) > self._known else []
        tops = {*map(_top, self.modules), *(filter(_is_own_package, new))}
        self.modules |= {name: sys.modules[name] for name in new if _top(name) in tops}
        for name in self.modules:
            sys.modules.pop(name, None)
        sys.modules.update(self._hidden)
        self._path, self._others = sys.path[:], None if new else len(sys.modules)
        sys.path[:], sys.dont_write_bytecode = self._outside

    def __enter__(self) -> None:
        if self._entered:
            self._entered[-1]._close()
        self._entered.append(self)
        self._open()

    def __exit__(self, *error: object) -> None:
        self._entered.pop()._close()
        if self._entered:
            self._entered[-1]._open()
