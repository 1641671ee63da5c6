"""Reading and writing safetensors files, one tensor at a time, with nncli's error messages."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.storage.atomic_files import replace_atomically

_READABLE_DTYPE = re.compile(r"BOOL|BF16|[FIU](8|16|32|64)")
_OS_ERROR = re.compile(r"os error (\d+)|Os \{ code: (\d+)")  # the wording depends on the version


def read_tensors(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """Return a file's tensors by name, and its metadata. bfloat16 is widened to float32."""
    try:
        path.open("rb").close()  # safetensors would not say what is wrong with the path
        with safetensors.safe_open(path, "numpy") as file:
            dtypes = {name: file.get_slice(name).get_dtype() for name in sorted(file.keys())}
            for name, dtype in dtypes.items():
                if not _READABLE_DTYPE.fullmatch(dtype):
                    message = f"`{name}` in {path} has the dtype {dtype}"
                    raise NncliError(message, help="save it in float16 or wider")
            widened = _read_bfloat16(path) if "BF16" in dtypes.values() else {}
            tensors = {x: widened[x] if x in widened else file.get_tensor(x) for x in dtypes}
            return tensors, file.metadata() or {}
    except OSError as error:
        message = f"cannot read {path}: {error.strerror or error}"
        raise NncliError(message, help="check the path") from None
    except safetensors.SafetensorError as error:
        raise NncliError(
            f"{path} is damaged, or is not a safetensors file ({error})",
            help="copy it again; save PyTorch weights with `safetensors.torch.save_file`",
        ) from None


def _read_bfloat16(path: Path) -> dict[str, Array]:
    """Read the bfloat16 tensors as bytes, since NumPy lacks the type. It is half of a float32."""
    tensors = {}
    for name, raw in safetensors.deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
        if raw["dtype"] == "BF16":
            bits = np.frombuffer(raw["data"], "<u2").astype(np.uint32) << 16
            tensors[name] = bits.view(np.float32).reshape(raw["shape"])
    return tensors


def write_tensors(path: Path, tensors: Mapping[str, Array], metadata: dict[str, str]) -> None:
    """Write a file of a run folder atomically. A full disk or the like raises `OSError`."""
    # safetensors would save a transposed array scrambled.
    contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    with replace_atomically(path) as draft:
        try:
            safetensors.numpy.save_file(contiguous, draft, metadata)
        except safetensors.SafetensorError as error:
            if not (found := _OS_ERROR.search(str(error))):
                raise
            code = int(found[1] or found[2])
            raise OSError(code, os.strerror(code)) from None
