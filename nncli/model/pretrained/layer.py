"""This module defines the `pretrained` layer, which builds a family's nodes inside its own.

It reads only the recipe, into which `pinning` has written the model's config and family.
"""

from __future__ import annotations

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from nncli.diagnostics import AlreadyReported, NncliError, Note, suggest
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import Shape, ShapeError, show
from nncli.model.builder import NodeBuilder
from nncli.model.containers.block import Catalogue
from nncli.model.core.reading import checked
from nncli.model.core.scope import Scope
from nncli.model.layer_types.base import RaggedLayer, layer
from nncli.model.pretrained.family import Family, find_family, own_families, read_family
from nncli.model.pretrained.inputs import part_of_field
from nncli.model.pretrained.pooling import PoolingMode, normalised, pooled
from nncli.recipe.options import Bool, Count, Expr, ModelSource, Options, Share, Text
from nncli.recipe.substitution import Names
from nncli.sources.hub import Repository
from nncli.sources.weight_files import PretrainedTensor, WeightFiles


class PinnedConfig(Options):
    """What building needs of a model's files. The keys are stored, so they must never change."""

    family: Text | None = None
    """The `model_type`. Without one, the files were not read."""
    values: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    """What the family reads of config.json, with dots for nesting."""
    pooling: PoolingMode | None = None
    """A sentence model's pooling."""
    normalize: Bool = False
    """Whether a sentence model scales its embedding to length 1."""


@layer("pretrained")
class Pretrained(RaggedLayer):
    """A model in the format of `transformers`, on token ids `[T]` or a picture `[H, W, C]`.

    Its value is the last hidden states. `.pooled` is one vector for the row, and a language model
    has `.logits`.
    """

    source: ModelSource
    """`hf://owner/name[@revision]`, or a folder with config.json and safetensors files."""
    lengths: Expr | None = None
    """How many tokens are real. Default: the `length` of the field that they come from."""
    segments: Expr | None = None
    """Each token's type, in a pair of texts. Default: the field's `segments`, or else 0."""
    pooling: PoolingMode | None = None
    """How `.pooled` is made: `first`, `last`, `mean` or `max`. Default: the model's own way."""
    dropout: Share | None = None
    """The rate of every dropout in it. Default: those of its config.json."""
    config: PinnedConfig | None = None
    """What a saved run keeps of config.json. nncli writes it, and training reads it afresh."""

    def build(self, scope: NodeBuilder, x: Value) -> Value:
        if self.config is None:
            advice = "a trained model's layers cannot change: `load` it into a new recipe"
            raise NncliError(f"`{scope.path}` was not in the recipe as it was read", help=advice)
        if self.config.family is None:
            raise AlreadyReported()
        family = read_family(find_family(self.config.family, own_families(scope.state.families)))
        arguments = family.arguments(self.config.values, self.source)
        if self.dropout is not None:
            arguments |= dict.fromkeys(family.dropouts, self.dropout)
        names, length = Names().with_values(arguments), None
        inputs = {"input": x}
        if family.vocabulary:
            self._check_text(scope, x, family, names)
            length = self._length(scope, x)
            inputs["length"] = length or ops.constant(x.shape[0])
            inputs["positions"] = ops.arange(x.shape[0])
            inputs["segments"] = self._segments(scope, x)
        else:
            self._check_picture(scope, x, family, names)
            names = Names().with_values(arguments | {"height": x.shape[0], "width": x.shape[1]})

        if scope.state.lora and family.logits:
            scope.state.lora.output_layers.add(f"{scope.family}.{family.logits}")
        assert family.body
        states = self._inner_scope(scope, family, names).body(family.body, inputs)
        states = _member(scope, family, "states") if family.states else states
        if family.logits:
            scope.result("logits", _member(scope, family, "logits"))
        vector = pooled(states, self.pooling or self.config.pooling or family.pooling, length)
        scope.result("pooled", normalised(vector) if self.config.normalize else vector)
        return states

    def _inner_scope(self, scope: NodeBuilder, family: Family, names: Names) -> NodeBuilder:
        """Return the scope of the family's nodes, whose tensors start from the model's files."""
        files = WeightFiles(Repository(self.source), family.prefixes, family.rename)

        def record(path: str, shape: Shape) -> PretrainedTensor:
            name = path.removeprefix(f"{scope.family}.")
            transposed = any(fnmatchcase(name, glob) for glob in family.transposed)
            return PretrainedTensor(files, name, shape, transposed)

        *_, built_ins = scope.visible.levels()
        is_training = scope.training and scope.owner not in scope.mode.evaluated
        return replace(
            scope,
            mode=replace(scope.mode, training=is_training),
            visible=built_ins,
            names=names,
            catalogue=Catalogue(family.blocks, names, scope.state.report),
            blocks=(),
            notes=(Note(self.span("source"), f"in `{scope.path}`"),),
            pretrained=record,
        )

    def _check_text(self, scope: Scope, x: Value, family: Family, names: Names) -> None:
        if len(x.shape) != 1:
            raise ShapeError(
                f"`{self.source}` takes token ids [T], but got {show(x.shape)}",
                help="give it a `tokens` field with the model's `tokenizer`",
            )
        assert family.vocabulary
        if (x.type.classes or 0) > (size := checked(Count, family.vocabulary, names)):
            raise NncliError(
                f"`{scope.path}` gets ids from another vocabulary: "
                f"they have {x.type.classes:,} tokens, and the model has {size:,}",
                help=f"give the field `tokenizer: {self.source}`",
            )
        for key, item in family.max_length.items():
            if names.resolve(item).value is None:
                continue
            if x.shape[0] > (most := checked(Count, item, names)):
                raise NncliError(
                    f"`{scope.path}` gets texts of {x.shape[0]:,} tokens, "
                    f"but its `{key}` allows {most:,}",
                    help=f"give the field `length: {most}` or less",
                )

    def _check_picture(self, scope: Scope, x: Value, family: Family, names: Names) -> None:
        assert family.channels
        channels = checked(Count, family.channels, names)
        if len(x.shape) != 3 or x.shape[2] != channels:
            raise ShapeError(
                f"`{self.source}` takes pictures [H, W, {channels}], but got {show(x.shape)}",
                help="give it an `image` field with the model's `preprocessor`",
            )
        for key in ("lengths", "segments"):
            if getattr(self, key):
                raise NncliError(f"a picture has no `{key}`", self.span(key), help="remove it")

    def _length(self, scope: Scope, x: Value) -> Value | None:
        """Return the number of real tokens, or None if there is no padding."""
        if self.lengths:
            return self.row_lengths(scope, x.shape[0])
        if length := part_of_field(scope, x, "length", "lengths"):
            whole = length.type.classes == x.shape[0] + 1
            return length if whole else ops.minimum(length, x.shape[0])
        return None

    def _segments(self, scope: Scope, x: Value) -> Value:
        if self.segments is None:
            whole = part_of_field(scope, x, "segments", "segments")
            return ops.subscript(whole, [slice(x.shape[0])]) if whole else ops.constant(0)
        segments = self._scope_of(scope, self.segments).evaluate(self.segments)
        if segments.shape not in ((), x.shape):
            message = f"`segments` is {show(segments.shape)}, but the ids are {show(x.shape)}"
            raise NncliError(message, self.span("segments"), help="give one for each token")
        return segments


def _member(scope: Scope, family: Family, key: str) -> Value:
    """Return the value of the node that the family's option `key` names."""
    name, members = getattr(family, key), scope.module.members
    if name not in members:
        message = f"the family has no node `{name}`"
        raise NncliError(message, family.span(key), help=suggest(name, members))
    if (value := members[name].value) is None:
        raise AlreadyReported()
    return value
