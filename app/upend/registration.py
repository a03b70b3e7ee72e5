"""Registers the Gymnasium environment without importing Gymnasium, which has no plug-in mechanism."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def _register_environments(gymnasium: ModuleType) -> None:
    gymnasium.register(
        "Upend/Pivot-v0",
        entry_point="upend.sim.env:PivotEnv",
        vector_entry_point="upend.sim.env:PivotVectorEnv",
    )


class _PostImportHook:
    """Delegates to the other finders, and registers the environments after Gymnasium's module has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "gymnasium":
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later_finders)), None)
        if spec and spec.loader:
            execute_module = spec.loader.exec_module

            def load_and_register(module: ModuleType) -> None:
                execute_module(module)
                if module.__name__ == name:  # Some loaders are shared by many modules.
                    _register_environments(module)

            spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec


def register_with_gymnasium() -> None:
    """Register the environments now if Gymnasium is imported, and otherwise as soon as it is."""
    if gymnasium := sys.modules.get("gymnasium"):
        _register_environments(gymnasium)
    else:
        sys.meta_path.insert(0, _PostImportHook())
