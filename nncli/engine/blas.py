"""This module expresses a `Contract` as one `np.matmul`, for the `numpy` engine.

It merges as many axes as possible into the matrices, so that BLAS gets few, large products.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from nncli.engine.layout import ONE, Buffer, Layout
from nncli.ir.primitives.contract import ROW, Contract
from nncli.ir.types import Type

CopyInto = Callable[[Layout, Layout], None]


@dataclass(frozen=True)
class _Labelled:
    """A `_Labelled` is a layout with an einsum label for each axis."""

    layout: Layout
    labels: str  # one for each axis; the row axis first

    @property
    def present(self) -> str:
        """Return the labels of the axes that are longer than 1."""
        pairs = zip(self.labels, self.layout.extents, strict=True)
        return "".join(label for label, extent in pairs if extent != ONE)

    def grouped(self, *groups: str) -> Layout | None:
        """Merge each group of labels into an axis. Missing labels give axes of length 1."""
        return self.layout.grouped(
            [self.labels.index(label) for label in group if label in self.labels]
            for group in groups
        )

    def repacked(self, order: str, copy: CopyInto) -> _Labelled:
        """Copy to a row-major buffer with the axes in `order`, except that the rows stay first."""
        labels = ROW + "".join(x for x in order if x != ROW and x in self.labels)
        source = self.grouped(*labels)
        assert source is not None
        rows, *extents = source.extents
        shape = tuple(extent.count for extent in extents)
        packed = Layout.packed(Buffer(Type(shape, source.buffer.type.dtype, rows.per_row)))
        copy(source, packed)
        return _Labelled(packed, labels)


def as_matmul(
    op: Contract, a: Layout, b: Layout, out: Layout, copy: CopyInto
) -> tuple[Layout, Layout, Layout]:
    """Return the operands and `out` of a `matmul`, first copying any that BLAS cannot read."""
    left, right = _Labelled(a, ROW + op.left), _Labelled(b, ROW + op.right)
    result = _Labelled(out, ROW + op.result)
    if result.present[-1:] not in right.present:  # BLAS writes along the right operand's columns
        left, right = right, left
    inner = "".join(label for label in left.present if label not in result.present)

    def ready(operand: _Labelled, other: _Labelled) -> tuple[_Labelled, str]:
        """Return the operand as BLAS can read it, and the labels that form its outer axis."""
        own = "".join(label for label in result.present if label not in other.present)
        if not _suits_blas(operand.grouped(own[-1:], inner)):
            stacks = "".join(label for label in operand.present if label not in own + inner)
            order = inner + stacks + own if ROW in inner else stacks + own + inner
            operand = operand.repacked(order, copy)
        merged = (own[start:] for start in range(len(own) + 1))
        return operand, next(
            labels
            for labels in merged
            if result.grouped(labels) and _suits_blas(operand.grouped(labels, inner))
        )

    (left, m), (right, n) = ready(left, right), ready(right, left)
    stacks = [label for label in result.present if label not in m + n]
    x, y, z = (
        operand.grouped(*stacks, *matrix)
        for operand, matrix in ((left, (m, inner)), (right, (inner, n)), (result, (m, n)))
    )
    assert x and y and z
    return _with_leading_stride(x), _with_leading_stride(y), _with_leading_stride(z)


def _suits_blas(matrix: Layout | None) -> bool:
    """Return whether the matrix has positive strides, and is contiguous along one axis."""
    if matrix is None:
        return False
    strides = [s for n, s in zip(matrix.extents, matrix.strides, strict=True) if n != ONE]
    return all(stride > 0 for stride in strides) and (len(strides) < 2 or 1 in strides)


def _with_leading_stride(matrix: Layout) -> Layout:
    """Give axes of length 1 the strides of a packed matrix, because NumPy checks those too."""
    *stacks, down, across = matrix.strides
    height, width = matrix.extents[-2:]
    across = 1 if width == ONE else across
    down = width.count * across if height == ONE and not width.per_row else down
    return replace(matrix, strides=(*stacks, down, across))
