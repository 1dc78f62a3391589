"""Loading ahead, once, the modules and kernels that every worker would otherwise load for itself."""

import importlib
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass

_PACKAGE = __name__.partition(".")[0]
_KERNELS = f"{_PACKAGE}.kernels."
_FOUNDATIONS = (_KERNELS, f"{_PACKAGE}.metrics.", f"{_PACKAGE}.operations.", f"{_PACKAGE}.volumes.")
# Importing these starts no thread, so forking afterwards is safe. Nothing is known about users' own imports.
_LIBRARIES = {"cc3d", "gudhi", "imagecodecs", "numba", "numcodecs", "numpy", "scipy", "skimage", "tifffile", "zarr"}


@dataclass(frozen=True)
class Loaded:
    modules: frozenset[str] = frozenset()
    kernels: frozenset[tuple[str, str, bytes]] = frozenset()
    """Module, name and pickled argument types: reading those takes numba, which a parent may not have imported."""

    @classmethod
    def likely(cls) -> "Loaded":
        """What a first worker will need, going by what its parent has imported."""
        return cls(frozenset(name for name in list(sys.modules) if name in _LIBRARIES or name.startswith(_FOUNDATIONS)))

    @classmethod
    def now(cls) -> "Loaded":
        """What this process has loaded since `load` last ran in it, or in the process that it was forked from."""
        fresh = sys.modules.keys() - _present_modules
        modules = frozenset(name for name in fresh if name.partition(".")[0] in {_PACKAGE, *_LIBRARIES})
        kernels = frozenset(
            (module, name, pickle.dumps(types))
            for module in list(sys.modules)
            if module.startswith(_KERNELS)
            for name, value in vars(sys.modules[module]).items()
            if getattr(value, "__module__", None) == module and hasattr(value, "overloads")
            for types in list(value.overloads)[_present_overloads.get((module, name), 0) :]
            if value.stats.cache_path  # helpers have no cache, and are part of the kernels that call them
        )
        return cls(modules, kernels)

    def __sub__(self, other: "Loaded") -> "Loaded":
        return Loaded(self.modules - other.modules, self.kernels - other.kernels)

    def __or__(self, other: "Loaded") -> "Loaded":
        return Loaded(self.modules | other.modules, self.kernels | other.kernels)

    def load(self) -> None:
        """Whatever fails to load here fails again in the worker that needs it, which reports it."""
        for module in sorted(self.modules):
            with suppress(Exception):
                importlib.import_module(module)
        if "numba" in self.modules:
            from numba.core.registry import cpu_target

            cpu_target.target_context.refresh()  # most of the cost of a process's first kernel
        for module, name, types in self.kernels:
            with suppress(Exception):
                kernel = getattr(importlib.import_module(module), name)
                kernel.compile(pickle.loads(types))
                _present_overloads[module, name] = len(kernel.overloads)
        _present_modules.update(sys.modules)


_present_modules: set[str] = set()
_present_overloads: dict[tuple[str, str], int] = {}
