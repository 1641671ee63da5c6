"""Reading and writing safetensors files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.storage.atomic_files import write_atomically

_KINDS = {"F": "<f", "I": "<i", "U": "<u"}


def read_tensors(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensors by name, and the metadata."""
    try:
        entries = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
        with safetensors.safe_open(path, "numpy") as opened:
            metadata = opened.metadata() or {}
    except OSError as error:
        raise NncliError(f"cannot read {path}: {error.strerror}", help="check the path") from None
    except safetensors.SafetensorError as error:
        raise NncliError(
            f"{path} is damaged, or is no safetensors file ({error})",
            help="copy it again; save PyTorch weights with `safetensors.torch.save_file`",
        ) from None
    tensors = {
        name: _decoded(entry["data"], entry["dtype"], f"`{name}` in {path}").reshape(entry["shape"])
        for name, entry in sorted(entries, key=lambda pair: pair[0])
    }
    return tensors, metadata


def _decoded(data: bytes, dtype: str, what: str) -> Array:
    if dtype == "BF16":  # NumPy has none; it is the upper half of a float32
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    if dtype == "BOOL":
        return np.frombuffer(data, np.bool_)
    if dtype[0] not in _KINDS or dtype[1:] not in ("8", "16", "32", "64"):
        raise NncliError(f"{what} has the dtype {dtype}", help="save it in float16 or wider")
    return np.frombuffer(data, f"{_KINDS[dtype[0]]}{int(dtype[1:]) // 8}")


def write_tensors(path: Path, tensors: Mapping[str, Array], metadata: dict[str, str]) -> None:
    # safetensors would save a transposed array scrambled, and its own writer ignores the umask.
    ordered = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    write_atomically(path, safetensors.numpy.save(ordered, metadata))
