"""What a recipe's fields declare: their columns, what they share, and their shapes without data."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from nncli.data.encoders import Encoder, encoder_type
from nncli.diagnostics import NncliError, Report, suggest
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import CategoryOptions, FeaturesOptions, FieldOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.sources.opening import has_scalar_cells
from nncli.sources.source import Source, normalized_name


def declared_specs(
    options: DataOptions, targets: Collection[str], report: Report | None = None
) -> dict[str, FieldSpec]:
    """What is known without opening a file. `report` gets the faults that show even so."""
    report = report or Report()
    scalar_cells = has_scalar_cells(options.train)
    specs = {}
    for name, field in with_shared_classes(options.fields, report).items():
        declare, masked = encoder_type(field).declare, is_masked(name, options, targets)
        spec = declare(name, field, False, masked)
        with report.catching():
            spec = declare(name, field, scalar_cells, masked)
        specs[name] = _of_example(spec, field, name in targets)
    return specs


def field_spec(
    name: str, encoder: Encoder, options: DataOptions, targets: Collection[str]
) -> FieldSpec:
    """An encoder knows one row of the source. Windows are the recipe's."""
    spec = encoder.spec(name, is_masked(name, options, targets))
    return _of_example(spec, options.fields.get(name), name in targets)


def _of_example(spec: FieldSpec, field: FieldOptions | None, is_target: bool) -> FieldSpec:
    if field and field.window:
        shape = None if spec.shape is None else (field.window, *spec.shape)
        axis = int(spec.padded and not field.pad)
        spec = replace(spec, shape=shape, window_shape=(field.window,))
        spec = replace(spec, padded=spec.padded or field.pad, padded_axis=axis)
    return replace(spec, masked=spec.masked or (is_target and spec.padded))


def is_masked(name: str, options: DataOptions, targets: Collection[str]) -> bool:
    return options.blanks == "mask" and name in targets


def with_shared_classes(
    fields: Mapping[str, FieldOptions], report: Report
) -> dict[str, FieldOptions]:
    """The fields, once categories that read the same columns, or are alike, have equal options."""
    categories = {name: each for name, each in fields.items() if isinstance(each, CategoryOptions)}
    by_columns: dict[tuple[str, ...], list[str]] = {}
    for name, field in categories.items():
        by_columns.setdefault(
            tuple(map(normalized_name, field.named_columns(name) or ())), []
        ).append(name)

    for names in by_columns.values():
        own = {name: (categories[name].classes, categories[name].like) for name in names}
        choices = {
            name: pair for name, pair in own.items() if pair[0] or pair[1] not in (None, *names)
        }
        first, (classes, like) = next(iter(choices.items()), ("", (None, None)))
        unknown = any(categories[name].unknown for name in names)
        for name in names:
            if choices.get(name, (classes, like)) != (classes, like):
                report.error(
                    f"`{name}` and `{first}` read the same column, but differ in their classes",
                    categories[name].key_span(),
                    help="set `classes` or `like` on one of them only",
                )
            shared = {"classes": classes, "like": like, "unknown": unknown}
            categories[name] = categories[name].model_copy(update=shared)

    for name, field in categories.items():
        if field.like is not None:
            other = categories[field.like]
            if other.like is not None:
                report.error(
                    f"`{field.like}` itself takes its classes from `{other.like}`",
                    field.span("like"),
                    help="name a field that has classes of its own",
                )
            shared = {"classes": other.classes, "unknown": other.unknown}
            categories[name] = field.model_copy(update=shared)
    return {**fields, **categories}


def column_names(name: str, options: DataOptions, source: Source) -> tuple[str, ...]:
    """The columns that a field reads. By default `features` takes all that nothing else uses."""
    field = options.fields[name]
    if not isinstance(field, FeaturesOptions) or field.named_columns(name):
        return field.named_columns(name) or ()
    for place, excluded in enumerate(field.exclude):
        if normalized_name(excluded) not in map(normalized_name, source.names):
            raise NncliError(
                f"{source.name} has no column `{excluded}` to exclude",
                field.span("exclude", place),
                help=suggest(excluded, source.data_names()),
            )
    used = [*field.exclude, *filter(None, [options.group, options.order])]
    for other, its_options in options.fields.items():
        used += its_options.named_columns(other) or ()
    taken = set(map(normalized_name, used))
    if left := tuple(
        column for column in source.data_names() if normalized_name(column) not in taken
    ):
        return left
    raise NncliError(
        f"{source.name} has no column left for `{name}`",
        help="list its `columns`: by default it takes those that no other field uses",
    )
