"""This module allocates arrays in temporary files, which take memory only while there is room."""

import math
import shutil
import tempfile

import numpy as np
from numpy.typing import DTypeLike

from nncli import locations
from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array


def mapped_zeros(shape: tuple[int, ...], dtype: DTypeLike, what: str, advice: str) -> Array:
    """Map a file that goes when the array does. `what` and `advice` are for the error."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    folder = locations.cache("arrays")  # the system's temporary folder is often memory itself
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(folder).free < size:  # a map that runs out of disk kills the process
            raise OSError("the disk has too little room")
        with tempfile.TemporaryFile(dir=folder) as file:
            return np.memmap(file, dtype, "w+", shape=shape)
    except OSError as error:
        message = f"cannot keep {size / 1e9:,.1f} GB of {what} in {folder}"
        raise NncliError(f"{message}: {error.strerror or error}", help=advice) from error
