"""Folders that nncli ships or keeps."""

import os
from pathlib import Path


def shipped(folder: str) -> Path:
    """`configs` or `recipes`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def cache(folder: str) -> Path:
    """A folder in the user's cache, which `NNCLI_CACHE` moves."""
    import platformdirs

    return Path(os.environ.get("NNCLI_CACHE") or platformdirs.user_cache_dir("nncli")) / folder
