"""This module loads a recipe's data, or new rows for a trained model.

`load_dataset` opens the sources, splits the rows, fits the encoders on the training rows and
encodes every split. Errors in the data go into the report, and are not raised.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import MappingProxyType

import numpy as np

from nncli.data.alignment import with_aligned_sizes
from nncli.data.cache import DataCache
from nncli.data.encoders import (
    Encoder,
    FeaturesEncoder,
    MaskEncoder,
    NumberEncoder,
    TokenizerEncoder,
    encoder_type,
)
from nncli.data.encoders.base import FieldData
from nncli.data.encoders.multi_label import strata
from nncli.data.fields import column_names, declared_specs, field_spec, with_shared_classes
from nncli.data.list_fields import list_options
from nncli.data.markers import suspected_marker
from nncli.data.reader import DatasetReader, FieldColumns, Kinds
from nncli.data.rows import Rows
from nncli.data.splits.assignment import last_rows, split_rows
from nncli.data.splits.leaks import SplitRows, check_separate_files, without_copies
from nncli.data.token_targets import Encoders, with_token_targets
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import SPLITS, DataOptions
from nncli.recipe.field_options import CategoryOptions, FieldOptions, MultiLabelOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.progress import activity
from nncli.sources.source import Source, normalized_name

__all__ = ["Dataset", "Given", "InMemory", "Rows", "declared_specs", "load_dataset", "read_rows"]


@dataclass(frozen=True)
class InMemory:
    """This wraps a Python caller's data, such as a data frame, to tell it from a path."""

    data: object
    are_independent: bool = False
    folder: Path | None = Path()
    """These two are as in `FileRows`."""


Given = Path | InMemory
"""A trained model is given its rows in one of these forms."""


@dataclass
class Dataset:
    """A `Dataset` holds a recipe's fitted encoders and the encoded rows of each split."""

    specs: dict[str, FieldSpec]
    """Every field, in the recipe's order. One that failed has what the recipe declares."""
    encoders: dict[str, Encoder] = field(default_factory=dict)
    splits: dict[str, Rows] = field(default_factory=dict)
    """`train`, and `valid` and `test` where there are such. Empty after an error."""
    origins: dict[str, SplitRows] = field(default_factory=dict)
    """The source rows of each split. They keep the sources in memory."""
    added_options: dict[str, dict[str, str]] = field(default_factory=dict)
    """The options that the data has given to fields of lists, by field."""


def load_dataset(
    options: DataOptions,
    *,
    targets: Collection[str],
    seed: int,
    dtype: str,
    report: Report,
    preset: Encoders = MappingProxyType({}),
    cache: DataCache | None = None,
) -> Dataset:
    """Load all splits. `preset` has encoders for some fields, which are then not fitted again."""
    cache = cache or DataCache(0)

    def load() -> tuple[Dataset, Report]:
        loader = _DatasetLoader(options, targets, dtype, seed=seed, preset=preset, cache=cache)
        return loader.load(), loader.report

    if preset:
        dataset, found = load()
    else:
        seeds = seed if options.split.seed is None else None
        key = json.dumps(
            [options.dump(), options.reads_time, [*targets], seeds, dtype], default=str
        )
        dataset, found = cache.dataset(key, load, _encoded_bytes)
    for diagnostic in found.diagnostics:
        report.add(diagnostic)
    return replace(dataset, splits={}, origins={}) if found.errors else replace(dataset)


@large.cached
def _without(rows: Array, others: Array) -> Array:
    return rows[~np.isin(rows, others)]


def _class_columns(target: FieldOptions, columns: list[Column]) -> list[Column]:
    """Return the columns of a target's classes, by which a random split is stratified."""
    if isinstance(target, MultiLabelOptions):
        return strata(target, columns)
    is_class = isinstance(target, CategoryOptions) and not target.list_separator
    return [column for column in columns if is_class and column.width == 1]


def _encoded_bytes(loaded: tuple[Dataset, Report]) -> int:
    """Estimate a dataset's memory, from above."""
    width = sum(math.prod(spec.shape or ()) for spec in loaded[0].specs.values())
    rows = (x for x in loaded[0].splits.values() if not large.is_large(x.source_rows))
    return 8 * (width + 2) * max(sum(map(len, rows)), 1)


def read_rows(
    source: Given,
    options: DataOptions,
    encoders: Encoders,
    *,
    targets: Collection[str],
    dtype: str,
    report: Report,
    predicting: bool,
    keep: Sequence[str] = (),
) -> Rows:
    """Encode new rows in their own order. They need only the columns of `encoders` and `keep`.

    Windows also need `data.group` and `data.order`, and come in the order that those give.
    """
    reader = DatasetReader(options, targets, dtype, predicting)
    names = (name for encoder in encoders.values() for name in encoder.columns)
    needed = list({normalized_name(name): name for name in names}.values())
    rows = Rows.none()
    with reader.report.catching():
        if isinstance(source, InMemory):
            from nncli.sources.formats.memory import MemorySource  # Arrow is slow to import

            opened: Source = MemorySource(
                source.data, needed, options, source.are_independent, source.folder
            )
        else:
            opened = reader.open(source, None, needed)
        rows = reader.read(opened, encoders, sort=False, keep=keep)
    return rows if reader.finish(report) else Rows.none()


@dataclass(kw_only=True)
class _DatasetLoader(DatasetReader):
    """A `_DatasetLoader` adds the steps of training to a reader: splitting and fitting."""

    seed: int
    preset: Encoders
    cache: DataCache

    def load(self) -> Dataset:
        options, report = self.options.without_variants(), self.report
        dataset = Dataset(declared_specs(options, self.targets, report))
        sources, splits = {}, {}
        for split, source in options.sources().items():
            with report.catching(options.span(split)):
                opener = partial(self.open, source, options.span(split))
                sources[split] = self.cache.source(options, split, opener)
                if split != "train" and "train" in sources and options.checks_leaks:
                    check_separate_files(options, split)
        if "train" in sources and (
            added := list_options(options, sources["train"], self.targets, self.preset)
        ):
            self.options = self.options.with_field_options(added)
            options = self.options.without_variants()
            dataset = Dataset(declared_specs(options, self.targets), added_options=added)
        for split, opened in sources.items():
            with report.catching(options.span(split)), activity(f"preparing {opened.name}"):
                if split == "train":
                    splits = self._load_training_source(sources, dataset)
                else:
                    splits[split] = self.read(opened, dataset.encoders, sort=True)

        for name in options.fields.keys() & dataset.encoders:
            dataset.specs[name] = field_spec(name, dataset.encoders[name], options, self.targets)
        if not report.errors:
            for split, rows in splits.items():
                with report.catching(options.span(split)):
                    rows.digest = dataset.origins[split].digest()
        return replace(dataset, splits={name: splits[name] for name in SPLITS if name in splits})

    def _load_training_source(self, sources: dict[str, Source], out: Dataset) -> dict[str, Rows]:
        """Return the splits that come from `train`, and fill in the encoders and origins."""
        options, report, source = self.options.without_variants(), self.report, sources["train"]
        others = [name for name in sources if name != "train"]
        columns: FieldColumns = {}
        shared = with_shared_classes(options.fields, report)
        kinds = {name: encoder_type(own, name in self.targets) for name, own in shared.items()}
        for name, field_options in options.fields.items():
            with report.catching(field_options.key_span()):
                given, wanted = self.preset.get(name), kinds[name]
                if given is not None and type(given) is not wanted:
                    raise NncliError(
                        f"`{name}` is a `{wanted.type_name}` field, but the preprocessing that is "
                        f"loaded for it is of a `{given.type_name}`",
                        help="give the field that type, or another name",
                    )
                # A loaded vector of features keeps its layout.
                saved = given.columns if isinstance(given, FeaturesEncoder) else None
                names = saved or column_names(name, options, source)
                columns[name] = self.columns(source, name, names)

        if options.missing is None and not self.preset:
            numeric = (x for x in columns if kinds[x] in (FeaturesEncoder, NumberEncoder))
            if marker := suspected_marker(x for name in numeric for x in columns[name].values()):
                report.warn(marker.message, options.span("train"), help=marker.help)
        rows = self.usable_rows(source, kinds, columns, sort=True)
        targets = [name for name in columns if name in self.targets]
        class_columns = [
            x for k in targets for x in _class_columns(shared[k], [*columns[k].values()])
        ]
        table = self.cache.hashed(source, options, columns, self.targets)
        with activity("splitting the rows"):
            split = split_rows(table, rows, class_columns, self.seed, report)
        if not len(split["train"]):
            return {}
        origins = out.origins = {name: SplitRows(table, own) for name, own in split.items()}
        for name in others:
            with Report().catching():  # reading the split reports any error
                other_table = self.cache.hashed(sources[name], options, columns, self.targets)
                origins[name] = SplitRows(other_table, other_table.all_rows)
        if options.checks_leaks and not report.errors:
            # A random split has kept copies together already.
            compared = origins.keys() - {"train"} if options.splits_in_order else others
            held_out = {name: own for name, own in origins.items() if name in compared}
            split["train"] = without_copies(origins["train"], held_out, report)
            origins["train"] = SplitRows(table, split["train"])
        fold_rows = None
        if options.split.folds and options.rules > 1:
            fold_rows = _without(rows, split["test"]) if "test" in split else rows
        sized = {
            x: columns[x]
            for x in columns
            if issubclass(kinds[x], TokenizerEncoder | MaskEncoder) or shared[x].list_separator
        }
        all_splits = {name: [self.field_data(name, own, rows)] for name, own in sized.items()}
        for name in others if sized else ():
            self._add_split(sources[name], kinds, all_splits)
        encoders = dict(self._fit(source, columns, split["train"], fold_rows, all_splits))
        for name in self.options.fields:
            if name not in options.fields and (original := self.options.original(name)) in columns:
                encoders[name], columns[name] = self.preset[name], columns[original]
        tensors = self.encode(encoders, columns, rows)
        out.encoders = {name: encoders[name] for name in self.options.fields if name in tensors}
        return self.rows(source, tensors, split, rows)

    def _add_split(self, source: Source, kinds: Kinds, found: dict[str, list[FieldData]]) -> None:
        """Add a held-out source's data to that of each field. Reading it reports any error."""
        quiet = replace(self, report=Report())
        with quiet.report.catching():
            columns = {x: quiet.columns(source, x, own[0].names) for x, own in found.items()}
            rows = quiet.usable_rows(source, kinds, columns, sort=False)
            for name, own in found.items():
                own.append(self.field_data(name, columns[name], rows))

    def _fit(
        self,
        source: Source,
        columns: FieldColumns,
        rows: Array,
        fold_rows: Array | None,
        all_splits: dict[str, list[FieldData]],
    ) -> Encoders:
        """Fit each field's encoder on `rows`, or take it from `preset` or the field it is like."""
        fields = with_shared_classes(self.options.without_variants().fields, self.report)
        encoders: dict[str, Encoder] = {}
        group_ends = None
        if self.options.is_padded and (group := self.options.group):
            with Report().catching():  # splitting has reported any error
                group_ends = last_rows(source, group, rows)
        data = {name: self.field_data(name, columns[name], rows) for name in columns}
        for name in sorted(columns, key=lambda name: fields[name].like is not None):
            options = fields[name]
            own = data[name] if options.window else replace(data[name], example_rows=group_ends)
            own = replace(own, fold_rows=fold_rows, all_splits=all_splits.get(name, ()))
            with self.report.catching(own.span), activity(f"fitting `{name}`"):
                if shared := self.preset.get(name) or encoders.get(options.like or ""):
                    encoders[name] = shared.share_with(options, own)
                elif options.like is None:
                    encoders[name] = encoder_type(options, own.is_target).fit(options, own)
        encoders = with_token_targets(encoders, data, self.options, self.preset)
        return with_aligned_sizes(encoders, self.options)
