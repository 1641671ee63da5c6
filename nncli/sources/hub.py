"""This module finds the files of a pretrained model, on the Hugging Face Hub or in a folder.

A process asks the Hub once which commit a name means. A commit never changes, so its files, and
the fact that it lacks one, then come from the disk.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nncli.diagnostics import NncliError, missing_extra
from nncli.locations import cache

CONFIG_FILE = "config.json"

_HUB_NAME = re.compile(r"hf://([^/@]+/[^/@]+)(?:@(.+))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_CAUSES = {
    "GatedRepoError": (
        "the model is gated",
        "accept its terms on the Hub, and then run `hf auth login` or set `HF_TOKEN`",
    ),
    "RepositoryNotFoundError": (
        "the Hub has no such model, or it is private",
        "check the name; for a private model, run `hf auth login` or set `HF_TOKEN`",
    ),
    "RevisionNotFoundError": (
        "the model has no such revision",
        "after `@`, give a branch, a tag or a commit",
    ),
    "LocalEntryNotFoundError": (
        "the Hub cannot be reached, and the file is not in the cache",
        "run this once with a network, or download the model and give its folder",
    ),
}
"""The cause and the remedy of the client's errors, by the names of their classes."""

_commits: dict[str, str] = {}
"""The commit that each name has meant in this process."""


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
            what = "name and revision" if isinstance(self.source, str) else "folder"
            raise NncliError(f"`{self.source}` has no {name}", help=f"check the model's {what}")
        return path

    def json(self, name: str) -> Any:
        """Return the content of a JSON file, or None if there is no such file."""
        if (path := self.find(name)) is None:
            return None
        try:
            return json.loads(path.read_bytes())
        except OSError as error:
            raise NncliError(f"cannot read {path}: {error.strerror}") from None
        except ValueError as error:
            raise NncliError(f"{name} of `{self.source}` is not valid JSON: {error}") from None

    def pinned(self) -> Repository:
        """Return the repository at the commit that its name means now. A folder stays as it is."""
        self.file(CONFIG_FILE)
        if isinstance(self.source, str) and (commit := _commits.get(self.source)):
            return Repository(f"{self.source.partition('@')[0]}@{commit}")
        return self


def _download(source: str, name: str) -> Path | None:
    if (named := _HUB_NAME.fullmatch(source)) is None:
        raise NncliError(f"`{source}` names no model", help="write `hf://owner/name[@revision]`")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise missing_extra(f"loading `{source}`", "hub") from None
    revision = _commits.get(source, named[2])
    # The client would ask again for an absent file, and offline could not tell that it is absent.
    absent = None
    if revision and _COMMIT.fullmatch(revision):
        absent = cache("hub") / named[1].replace("/", "--") / revision / name.replace("/", "--")
        if absent.exists():
            return None
    try:
        path = Path(hf_hub_download(named[1], name, revision=revision))
    except Exception as error:  # the client raises its own, its transport's and the system's
        if not _means_absent(error):
            raise _failure(source, name, error) from None
        if absent and name != CONFIG_FILE:  # without that, the commit itself may be absent
            with suppress(OSError):
                absent.parent.mkdir(parents=True, exist_ok=True)
                absent.touch()
        return None
    if _COMMIT.fullmatch(commit := path.parents[name.count("/")].name):
        _commits[source] = commit
    return path


def _status(error: Exception) -> int | None:
    """Return the status of the reply behind an error. A mirror of the Hub gives nothing more."""
    return getattr(getattr(error.__cause__, "response", None), "status_code", None)


def _means_absent(error: Exception) -> bool:
    kind = type(error).__name__
    if kind == "LocalEntryNotFoundError":
        return _status(error) == 404
    return kind in ("EntryNotFoundError", "RemoteEntryNotFoundError")


def _failure(source: str, name: str, error: Exception) -> NncliError:
    kind = type(error).__name__
    cause = str(error).strip().partition("\n")[0] or kind
    advice = "check the name and the network, or download the model and give its path"
    if kind == "LocalEntryNotFoundError" and (status := _status(error)):
        cause = f"the Hub answers with the status {status}"
    elif kind in _CAUSES:
        cause, advice = _CAUSES[kind]
    return NncliError(f"cannot get {name} of `{source}`: {cause}", help=advice)
