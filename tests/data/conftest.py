"""These fixtures write tables, arrays and images, and load them as data."""

from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from nncli.data.dataset import Dataset, load_dataset, read_rows
from nncli.diagnostics import Report
from nncli.recipe.data_options import RULES, DataOptions


@dataclass
class Loaded:
    options: DataOptions
    dataset: Dataset
    report: Report
    targets: tuple
    dtype: str

    def __call__(self, name, split="train"):
        """A whole field, of a split or of `Rows`."""
        assert not self.report.errors
        rows = self.dataset.splits[split] if isinstance(split, str) else split
        if name.endswith(".length"):
            out = np.full(len(rows), 7, np.int64)
            rows.gather(name, np.arange(len(rows)), out)
            return out
        spec = self.dataset.specs[name.partition(".")[0]]
        dtype = "int64" if spec.kind == "category" else self.dtype
        out = np.full((len(rows), *spec.shape), 7, bool if name.endswith(".known") else dtype)
        rows.gather(name, np.arange(len(rows)), out)
        return out

    def read(self, path, fields=None, predicting=False, keep=()):
        self.report = Report()
        encoders = self.dataset.encoders
        return read_rows(
            path,
            self.options,
            {name: encoders[name] for name in fields or encoders},
            targets=self.targets,
            dtype=self.dtype,
            report=self.report,
            predicting=predicting,
            keep=keep,
        )

    def labels(self, name):
        return list(self.dataset.encoders[name].labels)

    @property
    def error(self):
        (error,) = self.report.errors
        assert error.help
        return str(error)

    @property
    def warnings(self):
        return [str(each) for each in self.report.diagnostics if each.severity == "warning"]


@pytest.fixture
def write(tmp_path):
    def write(content, name="t.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load(write):
    """Load a `data` section. A source given as text or bytes is the content of a CSV file."""

    def load(train, fields, *, targets=("y",), seed=0, dtype="float64", preset=None, **keys):
        rules = keys.pop("rules", RULES)
        keys |= {"train": train, "fields": fields}
        for split in ("train", "valid", "test"):
            if isinstance(keys.get(split), str | bytes):
                keys[split] = write(keys[split], f"{split}.csv")
        options, report = DataOptions.model_validate(keys).with_rules(rules), Report()
        dataset = load_dataset(
            options, targets=targets, seed=seed, dtype=dtype, report=report, preset=preset or {}
        )
        return Loaded(options, dataset, report, targets, dtype)

    return load


@pytest.fixture
def npz(tmp_path):
    def npz(name="t.npz", **arrays):
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return npz


@pytest.fixture
def write_image(write):
    """Write an image file from a Pillow image, from pixels, or from one grey value."""

    def write_image(name, content=0, **options):
        if isinstance(content, int):
            content = np.full((2, 2), content, np.uint8)
        path = write(b"", name)
        image = Image.fromarray(content) if isinstance(content, np.ndarray) else content
        image.save(path, **options)
        return path

    return write_image
