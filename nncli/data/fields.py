"""This module derives the specs, columns and shared classes of fields from the recipe alone."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from nncli.data.encoders import Encoder, encoder_type
from nncli.diagnostics import NncliError, Report, suggest
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import CategoryOptions, FeaturesOptions, FieldOptions, TokensOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.sources.opening import has_scalar_cells
from nncli.sources.source import Source, normalized_name

_CLASS_FLAGS = ("unknown", "blank")


def declared_specs(
    options: DataOptions, targets: Collection[str], report: Report | None = None
) -> dict[str, FieldSpec]:
    """Return each field's spec as far as it is known without opening a file."""
    report = report or Report()
    scalar_cells = has_scalar_cells(options.train)
    specs = {}
    for name, field in with_shared_classes(options.fields, report).items():
        cls = encoder_type(field, name in targets)
        spec = cls.declare(name, field, False)  # the fallback, if `shape` cannot fit
        with report.catching():
            spec = cls.declare(name, field, scalar_cells)
        if isinstance(field, TokensOptions) and field.tokenizer:
            _check_language(name, field, options, name in targets, report)
        specs[name] = _example_spec(spec, cls, options, name in targets)
    return specs


def _check_language(
    name: str, field: TokensOptions, data: DataOptions, is_target: bool, report: Report
) -> None:
    """Report the options of a field with a tokenizer that do not suit an input, or a target."""
    if not is_target and (field.answer or field.chat):
        report.error(
            f"`{name}` has answers to learn, but no output predicts them",
            field.span("answer" if field.answer else "chat"),
            help=f"name the logits after it, as in `outputs: {{{name}: lm.logits}}`",
        )
    elif is_target and field.has_aligned:
        message = f"`{name}` trains a language model, so no field can be aligned with it"
        report.error(message, field.key_span(), help="remove it from `outputs`")
    elif is_target and len(field.columns or ()) > 1:
        advice = "name the two columns as `prompt` and `answer`"
        report.error("a pair of texts cannot be a target", field.span("columns"), help=advice)
    elif is_target and data.is_series:
        advice = "remove `window`, `offset` and `stride`: `length` cuts the texts"
        report.error(
            f"`{name}` trains a language model, which reads no series",
            field.key_span(),
            help=advice,
        )


def field_spec(
    name: str, encoder: Encoder, options: DataOptions, targets: Collection[str]
) -> FieldSpec:
    """Return the full spec of a field, from its fitted encoder and the recipe's window."""
    return _example_spec(encoder.spec(name), type(encoder), options, name in targets)


def _example_spec(
    spec: FieldSpec, cls: type[Encoder], data: DataOptions, is_target: bool
) -> FieldSpec:
    """Turn the spec of one source row into that of an example, which may be a window of rows."""
    if (field := data.fields.get(spec.name)) and field.window:
        shape = None if spec.shape is None else (field.window, *spec.shape)
        axis = int(spec.padded and not field.pad)
        parts = [replace(x, shape=(field.window, *(x.shape or ()))) for x in spec.parts]
        spec = replace(spec, shape=shape, window_shape=(field.window,), parts=tuple(parts))
        spec = replace(spec, padded=spec.padded or field.pad, padded_axis=axis)
    masks_blanks = cls.can_mask and data.masks(data.original(spec.name), is_target)
    return replace(spec, masked=spec.masked or masks_blanks or (is_target and spec.padded))


def with_shared_classes(
    fields: Mapping[str, FieldOptions], report: Report
) -> dict[str, FieldOptions]:
    """Give equal classes to categories that read the same columns, or are `like` one another.

    A field that is `like` one with a pretrained tokenizer gets that tokenizer.
    """
    fields = dict(fields)
    for name, own in fields.items():
        if tokenizer := getattr(fields.get(own.like or ""), "tokenizer", None):
            fields[name] = own.model_copy(update={"tokenizer": tokenizer, "like": None})
    categories = {name: each for name, each in fields.items() if isinstance(each, CategoryOptions)}
    by_columns: dict[tuple[str, ...], dict[str, CategoryOptions]] = {}
    for name, field in categories.items():
        columns = tuple(map(normalized_name, field.named_columns(name) or ()))
        by_columns.setdefault(columns, {})[name] = field
    for group in by_columns.values():
        categories |= _unified(group, report)

    for name, field in categories.items():
        if field.like is not None:
            other = categories[field.like]
            if other.like is not None:
                report.error(
                    f"`{field.like}` itself takes its classes from `{other.like}`",
                    field.span("like"),
                    help="name a field that has classes of its own",
                )
            shared = {key: getattr(other, key) for key in ("classes", *_CLASS_FLAGS)}
            categories[name] = field.model_copy(update=shared)
    return {**fields, **categories}


def _unified(group: Mapping[str, CategoryOptions], report: Report) -> dict[str, CategoryOptions]:
    """Give all the fields of one column the `classes` or `like` that any of them states."""
    stated = {
        name: {"classes": field.classes, "like": field.like}
        for name, field in group.items()
        if field.classes or field.like not in (None, *group)
    }
    first = next(iter(stated), "")
    shared = stated.get(first, {"classes": None, "like": None})
    for name, choice in stated.items():
        if choice != shared:
            report.error(
                f"`{name}` and `{first}` read the same column, but differ in their classes",
                group[name].key_span(),
                help="set `classes` or `like` on one of them only",
            )
    update = shared | {x: any(getattr(field, x) for field in group.values()) for x in _CLASS_FLAGS}
    return {name: field.model_copy(update=update) for name, field in group.items()}


def column_names(name: str, options: DataOptions, source: Source) -> tuple[str, ...]:
    """List the columns that a field reads. By default `features` takes all the unused ones."""
    field = options.fields[name]
    if not isinstance(field, FeaturesOptions) or field.named_columns(name):
        return field.named_columns(name) or ()
    names = set(map(normalized_name, source.names))
    for index, excluded in enumerate(field.exclude):
        if normalized_name(excluded) not in names:
            raise NncliError(
                f"{source.name} has no column `{excluded}` to exclude",
                field.span("exclude", index),
                help=suggest(excluded, source.data_names()),
            )
    used = [*field.exclude, *filter(None, [options.group, options.order])]
    for other, other_options in options.fields.items():
        used += other_options.named_columns(other) or ()
    taken = set(map(normalized_name, used))
    if left := tuple(x for x in source.data_names() if normalized_name(x) not in taken):
        return left
    raise NncliError(
        f"{source.name} has no column left for `{name}`",
        help="list its `columns`: by default it takes those that no other field uses",
    )
