"""This module finds the files of a pretrained model, on the Hugging Face Hub or in a folder."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nncli.diagnostics import NncliError, missing_extra

_HUB_NAME = re.compile(r"hf://((?:[^/@]+/)?[^/@]+)(?:@(.+))?")


@dataclass(frozen=True)
class Repository:
    """A `Repository` is a model's folder, or `hf://owner/name[@revision]`."""

    source: str | Path

    def find(self, name: str) -> Path | None:
        """Return the path of a file, which is downloaded if need be, or None if there is none."""
        if isinstance(self.source, str):
            return _download(self.source, name)
        if not self.source.is_dir():
            advice = "give a model's folder, or `hf://owner/name` for one on the Hub"
            raise NncliError(f"there is no folder {self.source}", help=advice)
        return path if (path := self.source / name).is_file() else None

    def file(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise NncliError(f"`{self.source}` has no {name}")
        return path

    def json(self, name: str) -> Any:
        """Return the content of a JSON file, or None if there is no such file."""
        if (path := self.find(name)) is None:
            return None
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise NncliError(f"{name} of `{self.source}` is not valid JSON: {error}") from None


def _download(source: str, name: str) -> Path | None:
    if (named := _HUB_NAME.fullmatch(source)) is None:
        raise NncliError(f"`{source}` names no model", help="write `hf://owner/name[@revision]`")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise missing_extra(f"loading `{source}`", "hub") from None
    try:
        return Path(hf_hub_download(named[1], name, revision=named[2]))
    except Exception as error:  # the client raises its own, its transport's and the system's
        if type(error).__name__ in ("EntryNotFoundError", "RemoteEntryNotFoundError"):
            return None
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise NncliError(
            f"cannot get {name} of `{source}`: {cause}",
            help="check the name and the network, or download the model and give its path",
        ) from None
