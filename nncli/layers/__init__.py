"""This package registers the built-in layers when imported. They use only `nncli.plugin`.

Most files import that interface as `nn`, for its base classes and types.
"""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
