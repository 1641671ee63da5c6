"""These fixtures use an exported file with onnxruntime and docs/export.md, and without nncli."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest

from nncli import api


def numbers(cells):
    if cells.dtype.kind == "U":
        cells = np.where(np.isin(cells, ["", "NA"]), "nan", cells)
    return cells.astype(float)


def places(cells, labels, other):
    place = {label: n for n, label in enumerate(labels)}
    return np.vectorize(lambda cell: place.get(str(cell), other))(cells)


def feature(about, cells):
    if about["kind"] == "text":
        return cells[:, None] == np.array(about["labels"])
    if about["kind"] == "index":
        return places(cells, about["labels"], -1)
    if about["kind"] == "date":
        return (cells.astype("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return numbers(cells)


def encoded(about, columns):
    """One element for each row of the source."""
    cells = [np.asarray(columns[name]) for name in about["columns"]]
    match about["type"]:
        case "features":
            return np.column_stack(list(map(feature, about["features"], cells)))
        case "number":
            return np.column_stack(list(map(numbers, cells))) if cells[1:] else numbers(cells[0])
        case "category":
            return places(cells[0], about["labels"], about["unknown"])
        case "image":
            return cells[0] / 255
    tokens = np.zeros((len(cells[0]), about["shape"][-1]), int)
    for row, text in zip(tokens, cells[0], strict=True):
        words = re.findall(r"\w+|\S", text.lower())[: len(row)]
        row[: len(words)] = places(words, about["labels"], 1) if words else 0
    return tokens


def filled_in(cells, padded):
    """Pictures or lists as one array, with the file's own values where a list has padding."""
    whole = padded.copy()
    for row, cell in zip(whole, cells, strict=False):
        row[: len(cell)] = cell
    return whole


class Exported:
    def __init__(self, run, *sets, **options):
        self.run, self.overrides, self.events = run, api.Overrides(sets), []
        file = run / "model.onnx"
        api.export_onnx(run, file, self.overrides, callback=self.events.append, **options)
        onnx.checker.check_model(file, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(file, settings)
        metadata = json.loads(self.session.get_modelmeta().custom_metadata_map["nncli"])
        self.inputs, self.outputs = metadata["inputs"], metadata["outputs"]

    def __call__(self, **feeds):
        typed = {name: np.asarray(x, self.inputs[name]["dtype"]) for name, x in feeds.items()}
        return dict(zip(self.outputs, self.session.run(list(self.outputs), typed), strict=True))

    def feeds(self, columns):
        found = {}
        for name, about in self.inputs.items():
            rows = encoded(about, columns)
            if window := about.get("window"):
                rows = np.stack([rows[n : n + window] for n in range(len(rows) - window + 1)[:99]])
            found[name] = rows.reshape(-1, *about["shape"][1:])
        return found

    def errors(self, data, feeds, batches=(1, 7)):
        """Each output's distance from `predict`, as a share of its largest magnitude."""
        predicted = api.predict(self.run, data, self.overrides, probabilities=True)
        count, errors = min(21, *map(len, feeds.values())), []
        for batch in batches:
            parts = [
                self(**{name: x[:count][start : start + batch] for name, x in feeds.items()})
                for start in range(0, count, batch)
            ]
            for name, about in self.outputs.items():
                found = np.concatenate([part[name] for part in parts])
                if about.get("type") == "labels" and about["holds"] == "logits":
                    found = 1 / (1 + np.exp(-found))
                elif about["holds"] == "logits":
                    found = np.exp(found - np.logaddexp.reduce(found, -1, keepdims=True))
                if "labels" in about:
                    each = [predicted[f"{name}_probability_{x}"] for x in about["labels"]]
                    each = [
                        filled_in(x, found[..., at]) if x.dtype == object else x
                        for at, x in enumerate(each)
                    ]
                    predicted[name] = np.stack(each, -1)
                wanted = predicted[name.removesuffix("_output")][:count].astype(float)
                assert found.shape == wanted.shape
                errors.append(np.abs(found - wanted).max() / np.abs(wanted).max())
        return errors

    def check(self, data, columns=None, feeds=None, **options):
        feeds = feeds or self.feeds(np.load(data) if columns is None else columns)
        np.testing.assert_array_less(self.errors(data, feeds, **options), 1e-4)


@pytest.fixture
def exported():
    return Exported
