"""The built-in functions. Each module of this package registers its own when it is imported."""

import importlib
import pkgutil

from envdiff.library.registry import FUNCTIONS, Function

__all__ = ["FUNCTIONS", "Function"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
