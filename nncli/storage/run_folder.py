"""This module defines the run folder: its files, how they are read, and how training writes them.

Training claims and locks a folder, and never overwrites a user's file that has one of its names.
"""

import hashlib
import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from nncli.diagnostics import NncliError
from nncli.sources.files import ROWS_FOLDER
from nncli.storage.atomic_files import replace_atomically, write_atomically
from nncli.storage.checkpoint import CHECKPOINT_FILE, Checkpoint, CheckpointMetadata
from nncli.storage.kept_rows import rows_files, with_relative_rows
from nncli.storage.model_file import MODEL_FILE, ModelFile

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


RECIPE_FILE, METRICS_FILE, SUMMARY_FILE = "recipe.yaml", "metrics.jsonl", "summary.json"
REPORT_FILE, BEST_FILE, TRIALS_FILE = "report.html", "best.safetensors", "trials.jsonl"

_RECORD = rb'\{(?:"stage": ".*", )?"step": \d+, "epoch": \d+, "seconds": .*"train": \{.*\}\r?\n'
_CUT_RECORD = rb'(?:\{(?:"(?:s(?:t.*)?)?)?)?\0*'  # what a full disk or a power cut leaves
_PATTERNS = {
    RECIPE_FILE: rb"version: \d+\nseed: \d+\ndtype: \w+\nengine: \w+\ndata:\n(?:(?! *#).*\n)*"
    rb"parallel:\n  threads: \d+\n  shards: \d+\n",
    METRICS_FILE: rb"(?:%b)*+%b" % (_RECORD, _CUT_RECORD),
    SUMMARY_FILE: rb'(?s)\{\n  "run": .*\n  "step_ms": .*\n  "kept_step": .*',
    REPORT_FILE: rb"(?s).*: nncli report</title>.*",
    MODEL_FILE: rb'(?s).{8}\{"__metadata__":\{"nncli.*',
}
REPLACED_FILES = tuple(_PATTERNS)
"""The files that a resumed run overwrites, apart from the checkpoint that it has just read."""
RUN_FILES = (*REPLACED_FILES, CHECKPOINT_FILE, BEST_FILE)
_HEAD_BYTES = 4096
_MAX_LOSS_GROWTH = 10_000
_HASH_LINE = b"# Written by nncli: "


def with_hash(recipe: bytes) -> bytes:
    """Append a comment line with the text's hash, so that any later edit can be detected."""
    return recipe + _HASH_LINE + hashlib.sha256(recipe).hexdigest()[:16].encode() + b"\n"


def is_foreign(path: Path) -> bool:
    """Tell whether `path`, which is named like a run's file, holds what training did not write."""
    if not path.is_file():
        return os.path.lexists(path)
    with path.open("rb") as file:
        is_long = path.name in (REPORT_FILE, MODEL_FILE)
        content = file.read(_HEAD_BYTES if is_long else -1)
    if path.name == RECIPE_FILE and _HASH_LINE in content:
        return content != with_hash(content.rpartition(_HASH_LINE)[0])
    if path.name == RECIPE_FILE and path.with_name(MODEL_FILE).is_file():
        with suppress(NncliError):  # without a hash, the model's copy shows an edit
            return content.decode(errors="replace") != ModelFile.read(path.parent).recipe
    if path.name == METRICS_FILE and content and b"\n" not in content:  # too little to go by
        recipe = path.with_name(RECIPE_FILE)
        return not recipe.exists() or is_foreign(recipe)
    return not re.fullmatch(_PATTERNS[path.name], content)


def to_json(data: Any, indent: int | None = None) -> str:
    """Return strict JSON, in which a NaN or an infinity becomes null."""
    finite = json.loads(json.dumps(data, default=dict), parse_constant=lambda _: None)
    return json.dumps(finite, indent=indent)


def read_model(run: Path) -> tuple[ModelFile, str]:
    """Return the model file and the recipe of `run`, a run folder or a model file."""
    if not (run / MODEL_FILE if run.is_dir() else run).is_file() or run.suffix == ".yaml":
        raise NncliError(
            f"{run} is not a trained run",
            help=f"give the folder that `nncli train` made, or its {MODEL_FILE}",
        )
    file = ModelFile.read(run)
    if file.recipe is None:
        raise NncliError(f"{run} holds no recipe", help="name it under `load` in a recipe")
    return file, file.recipe


def read_recipe_text(run: Path) -> str:
    """Return a run's recipe. The model's copy is preferred, as people edit `recipe.yaml`."""
    if (run / RECIPE_FILE).is_file() and not (run / MODEL_FILE).exists():
        return (run / RECIPE_FILE).read_text(encoding="utf-8", errors="replace")
    return with_relative_rows(read_model(run)[1], folder_of(run), folder_of(run))


def read_log(folder: Path) -> list[dict[str, Any]]:
    """Return the records of `metrics.jsonl`."""
    return list(map(json.loads, (folder / METRICS_FILE).read_bytes().splitlines()))


def read_trials(run: Path) -> list[dict[str, Any]]:
    """Return the whole lines of a search's `trials.jsonl`. Any other run has none."""
    path = folder_of(run) / TRIALS_FILE
    lines = path.read_bytes().split(b"\n")[:-1] if path.is_file() else []
    with suppress(ValueError):
        return list(map(json.loads, lines))
    raise NncliError(f"{path} is damaged", help="copy it again, or search into a new folder")


def read_summary(run: Path) -> dict[str, Any]:
    """Return a run's `summary.json`, or an empty dict if there is none."""
    path = folder_of(run) / SUMMARY_FILE
    if not path.is_file():
        return {}
    with suppress(ValueError):
        if isinstance(summary := json.loads(path.read_bytes()), dict):
            return summary
    raise NncliError(f"{path} is damaged", help="copy it again, or remove it")


def read_divergence(run: Path, file: ModelFile) -> str | None:
    """Return why the weights in `file`, which was read from `run`, diverged. None if they did not.

    A model file of format 1 does not say so itself, so the run's summary and log are consulted.
    """
    if file.trained_on is not None or not (run.is_dir() or run.name == MODEL_FILE):
        return file.diverged
    summary = read_summary(run)
    with suppress(OSError, ValueError, LookupError, TypeError):  # the model works without its log
        return summary.get("error") or _loss_growth(read_log(folder_of(run)), summary["kept_step"])
    return None


def _loss_growth(log: list[dict[str, Any]], kept_step: int) -> str | None:
    """Describe how the loss grew within the stage of the kept weights, if it plainly blew up."""
    kept = [record for record in log if record["step"] <= kept_step][-1]
    first = next(record for record in log if record.get("stage") == kept.get("stage"))
    split = "valid" if kept.get("valid") else "train"  # `train` lags, as it is a running mean
    start, end = first[split]["loss"], kept[split]["loss"]
    if end > _MAX_LOSS_GROWTH * max(1, abs(start)):
        return f"the {split} loss in its {METRICS_FILE} grew from {start:.4g} to {end:.4g}"
    return None


def folder_of(run: Path) -> Path:
    """Return the run folder, given either that or its `model.safetensors`."""
    return run.parent if run.name == MODEL_FILE else run


class RunFolder(ExitStack):
    """A `RunFolder` writes the files of a run in training. Use it as a context manager.

    From `reopen` or `begin` on it holds a lock, so no other process can train into the folder.
    """

    def __init__(self, path: Path | None, name: str, outer: Path | None = None) -> None:
        """Without a `path`, the folder is `runs/NAME`, or else `runs/NAME-2` and so on.

        `outer` is the run of which this one is a member.
        """
        super().__init__()
        self.path, self._is_named = path or Path("runs", name), path is not None
        self._log: BinaryIO | None = None
        self._records = 0
        self._is_new = False
        self._outer = outer
        self._added_rows: list[Path] = []

    @property
    def rows_keeper(self) -> Path:
        """The run folder that keeps this run's rows files."""
        return self._outer or self.path

    def reopen(self) -> Checkpoint | None:
        """Lock an existing run for `--resume`, and return its checkpoint if it has one.

        Without a path, the run is the last of the numbered folders.
        """
        for path in itertools.takewhile(Path.exists, self._candidates()):
            self.path = path
        if not self._holds(CHECKPOINT_FILE, METRICS_FILE):
            return None
        self._check_own_files()
        if not self._holds(METRICS_FILE):  # the lock would leave a log in a stranger's folder
            Checkpoint.read(self.path / CHECKPOINT_FILE)
        self._lock()
        if self._holds(CHECKPOINT_FILE):
            return Checkpoint.read(self.path / CHECKPOINT_FILE)
        if self._holds(MODEL_FILE):
            advice = "train into a new folder; unless this run diverged, `load` can start from it"
            raise NncliError(f"{self.path} holds a run without a checkpoint", help=advice)
        return None

    def begin(self, recipe: str, records: int = 0) -> None:
        """Claim the folder and write `recipe.yaml`. A reopened log keeps its first `records`."""
        if not self._log:
            self._claim()
        assert self._log
        self._log.seek(0)
        kept = self._log.read().split(b"\n")[:-1][:records]
        self._log.truncate(sum(map(len, kept)) + len(kept))
        self._records = len(kept)
        self._remove_own(SUMMARY_FILE, REPORT_FILE)  # they would describe other weights
        self.push(self._release_if_unused)
        for file in rows_files(recipe):
            self._keep_rows(file)
        self._write_recipe(recipe)

    def _keep_rows(self, file: Path) -> None:
        """Copy a rows file into the run. Its name has its hash, so none is ever replaced."""
        if not (kept := self.rows_keeper / ROWS_FOLDER / file.name).exists():
            self._added_rows.append(kept)
            with writing(kept):
                kept.parent.mkdir(exist_ok=True)
                with replace_atomically(kept) as draft:
                    shutil.copyfile(file, draft)

    def _write_recipe(self, recipe: str) -> None:
        recipe = with_relative_rows(recipe, self.path, self.rows_keeper)
        if not is_foreign(self.path / RECIPE_FILE):  # the user's edits stay
            write_atomically(self.path / RECIPE_FILE, with_hash(recipe.encode()))

    def free_path(self, name: str) -> Path:
        """Return the first free path of a series like `best.safetensors`, `best-2.safetensors`."""
        first = self.path / name
        others = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
        return next(path for path in itertools.chain([first], others) if not os.path.lexists(path))

    def log(self, record: Mapping[str, Any]) -> None:
        """Append a line to `metrics.jsonl`."""
        assert self._log
        with writing(self.path / METRICS_FILE):
            line = to_json(record).encode() + b"\n"
            while line:  # a disk that fills up takes a part first
                line = line[self._log.write(line) :]
        self._records += 1

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Save `checkpoint` with the log's length, so that resuming can drop any later lines."""
        assert self._log
        with writing(self.path / CHECKPOINT_FILE):
            os.fsync(self._log.fileno())
            metadata: CheckpointMetadata = {**checkpoint.metadata, "records": self._records}
            Checkpoint(checkpoint.tensors, metadata).write(self.path / CHECKPOINT_FILE)

    def save_summary(self, summary: Mapping[str, Any]) -> None:
        with writing(self.path / SUMMARY_FILE):
            write_atomically(self.path / SUMMARY_FILE, (to_json(summary, indent=2) + "\n").encode())

    def _candidates(self) -> Iterator[Path]:
        yield (first := self.path)
        if not self._is_named:
            yield from (first.with_name(f"{first.name}-{number}") for number in itertools.count(2))

    def _claim(self) -> None:
        """Create and lock the first candidate folder that holds no file of a run."""
        for path in self._candidates():
            self.path = path
            with suppress(FileExistsError):
                self._is_new = not self.path.exists()
                self.path.mkdir(parents=True, exist_ok=self._is_named)
                if not self._holds(*RUN_FILES):
                    self._lock()
                    return
        if not self.path.is_dir():
            raise NncliError(f"{self.path} is a file", help="give `--out` a folder")
        if self._holds(METRICS_FILE):
            with suppress(PermissionError):
                self._lock()  # a live run has its own message
        names = ", ".join(filter(self._holds, RUN_FILES))
        if not self._holds(CHECKPOINT_FILE, MODEL_FILE, METRICS_FILE):
            advice = "give `--out` another folder"
            raise NncliError(f"training would overwrite {names} in {self.path}", help=advice)
        raise NncliError(
            f"{self.path} holds a run already, or files that one would overwrite: {names}",
            help="give `--out` a new folder; to go on with a run, add `--resume`",
        )

    def _check_own_files(self) -> None:
        """Refuse to resume over files that training did not write. An edited recipe may stay."""
        log = self.path / METRICS_FILE
        is_run = self._holds(CHECKPOINT_FILE) or (log.is_file() and log.stat().st_size)
        for name in REPLACED_FILES:
            if not (is_run and name == RECIPE_FILE) and is_foreign(self.path / name):
                raise NncliError(
                    f"resuming would overwrite {self.path / name}, which training did not write",
                    help="move it, or give `--out` another folder",
                )

    def _holds(self, *names: str) -> bool:
        return any(os.path.lexists(self.path / name) for name in names)

    def _remove_own(self, *names: str) -> None:
        for name in names:
            if not is_foreign(self.path / name):
                (self.path / name).unlink(missing_ok=True)

    def _lock(self) -> None:
        """Open and lock the log. The system lifts the lock however this process ends."""
        self._log = self.enter_context((self.path / METRICS_FILE).open("a+b", buffering=0))
        try:
            if sys.platform == "win32":
                self._log.seek(1 << 30)  # far past the end, as a locked byte cannot be read
                msvcrt.locking(self._log.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(self._log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            advice = "wait for it to end, or give `--out` another folder"
            raise NncliError(f"another run is training into {self.path}", help=advice) from None
        except OSError:
            pass  # some cluster file systems have no locks

    def _release_if_unused(self, failure: type[BaseException] | None, *_: object) -> None:
        """Clean up after a failure that left no results, so that the command can be repeated."""
        has_results = self._records or self._holds(MODEL_FILE, CHECKPOINT_FILE)
        if failure and self._log and not has_results:
            self._log.close()
            self._remove_own(RECIPE_FILE, METRICS_FILE)
            for file in self._added_rows:
                with suppress(OSError):  # the folder goes with its last file
                    file.unlink(missing_ok=True)
                    file.parent.rmdir()
            if self._is_new:
                with suppress(OSError):  # it may hold the user's own files by now
                    self.path.rmdir()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write the run's file `path`, such as a full disk, into an `NncliError`."""
    try:
        yield
    except OSError as error:
        whole = "the last checkpoint is whole: " if path.with_name(CHECKPOINT_FILE).exists() else ""
        advice = f"{whole}fix that, and then train again with `--resume`"
        raise NncliError(f"cannot write {path}: {error.strerror}", help=advice) from None
