"""This module assembles the files of `export --hf`, and writes them as one new folder."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from nncli.diagnostics import NncliError, Report
from nncli.export.hf.adapter import adapter_files
from nncli.export.hf.head import HEAD_FILE, HEAD_TENSORS, Head
from nncli.export.hf.merged import classifier_for, merged_files
from nncli.export.hf.processors import processor_files, sentence_files
from nncli.export.hf.tuned import Files, TunedModel
from nncli.inference.saved_model import SavedModel
from nncli.storage.atomic_files import new_folder


def write_hf(saved: SavedModel, folder: Path, report: Report, *, adapter: bool) -> dict[str, Any]:
    """Write the folder. Return its files, the class that loads it, and where any head is."""
    if os.path.lexists(folder):
        raise NncliError(f"{folder} exists", help="give a new name, or remove it first")
    tuned = TunedModel.of(saved)
    head = Head.of(tuned)
    classifier = None if adapter else classifier_for(head)
    loader, place = "AutoModelForCausalLM" if tuned.is_language_model else "AutoModel", "beside"
    try:
        files = adapter_files(tuned) if adapter else merged_files(tuned, head)
        files |= processor_files(tuned, report)
        if classifier:
            loader, place = f"AutoModelFor{classifier.task}", "inside"
        elif tuned.is_sentence_model:
            files |= sentence_files(tuned, head, report)
            loader, place = "SentenceTransformer", "inside" if head and head.affine else "beside"
        if head and not classifier:
            files |= head.files()
        size = _write(folder, files)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise NncliError(f"cannot write {folder}: {cause}", help="give another name") from None
    if head and place == "beside":
        report.warn(
            f"`{loader}` computes `{tuned.node.path}` alone, and not the run's outputs",
            help=f"the rest is in {HEAD_FILE} and {HEAD_TENSORS}; `--onnx` writes the whole model",
        )
    return {
        "folder": str(folder),
        "bytes": size,
        "files": sorted(files),
        "adapter": adapter,
        "base": str(tuned.base.source),
        "class": loader,
        "head": place if head else None,
    }


def _write(folder: Path, files: Files) -> int:
    """Write all of the folder or nothing, and return its size."""
    with new_folder(folder) as draft:
        for name, content in files.items():
            (path := draft / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            elif path.suffix == ".json":
                path.write_text(json.dumps(content, indent=2) + "\n")
            else:
                path.touch()
                mode = path.stat().st_mode  # safetensors ignores the umask
                arrays = {key: np.asarray(x, order="C") for key, x in content.items()}
                save_file(arrays, path, {"format": "pt"})
                path.chmod(mode)
    return sum((folder / name).stat().st_size for name in files)
