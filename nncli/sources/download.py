"""This module downloads the files that a recipe names by URL into the user's cache."""

import logging
from pathlib import Path

from nncli import locations
from nncli.diagnostics import NncliError
from nncli.recipe.data_options import Download


def download(file: Download) -> Path:
    """Return the path of the cached copy. Fetch it if it is missing, and check its hash."""
    import pooch

    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        folder = locations.cache("downloads") / file.sha256
        return Path(pooch.retrieve(file.url, f"sha256:{file.sha256}", file.file_name, folder))
    except OSError as error:  # the errors of `requests` too
        raise NncliError(
            f"cannot download {file.url}: {error}",
            file.span("url"),
            help="check the address and the connection, or name a local copy of the file",
        ) from error
    except ValueError as error:
        raise NncliError(
            f"cannot use {file.url}: {error}",
            file.span("sha256"),
            help="if you trust the file as it is now, update `sha256`",
        ) from error
    finally:
        logger.setLevel(level)
