"""This module finds the folders that nncli ships, and its cache."""

import os
from pathlib import Path


def shipped(folder: str) -> Path:
    """Return `configs` or `recipes`: inside the installed package, or beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def cache(folder: str) -> Path:
    """Return a folder in the user's cache, which `NNCLI_CACHE` moves."""
    import platformdirs

    return Path(os.environ.get("NNCLI_CACHE") or platformdirs.user_cache_dir("nncli")) / folder
