"""This module turns a target's predictions into the named figures that an explanation follows."""

from __future__ import annotations

import numpy as np

from nncli.data.encoders import IndexEncoder, MultiLabelEncoder, NumberEncoder
from nncli.inference.importance import log_softmax, two_classes
from nncli.inference.saved_model import SavedModel
from nncli.ir.types import Array

_MAX_COLUMNS = 32


class Response:
    """A `Response` has a figure for each column of a target, averaged over the steps of a window.

    A target of very many columns, or of arrays, has one figure: the mean of its elements.
    """

    def __init__(self, saved: SavedModel, target: str) -> None:
        self._encoder = encoder = saved.encoders[target]
        self.labels = (
            encoder.labels if isinstance(encoder, IndexEncoder | MultiLabelEncoder) else ()
        )
        columns = encoder.columns
        has_columns = encoder.spec(target).shape == (len(columns),) and not isinstance(
            encoder, MultiLabelEncoder
        )
        self.names = columns if has_columns and 1 < len(columns) <= _MAX_COLUMNS else (target,)

    def of(self, prediction: Array) -> Array:
        """Return `[rows, steps, names, classes]`: probabilities, or numbers in their own units."""
        if isinstance(self._encoder, MultiLabelEncoder):
            prediction = np.exp(log_softmax(two_classes(prediction)))[..., 1]
        elif self.labels:
            prediction = np.exp(log_softmax(prediction))
        elif isinstance(self._encoder, NumberEncoder):
            prediction = self._encoder.inverse_transform(prediction)
        return prediction.reshape(len(prediction), -1, len(self.names), len(self.labels) or 1)

    def name(self, column: int, label: int) -> str:
        """Name a figure as `predict` names its column."""
        name = self.names[column]
        return f"{name}_probability_{self.labels[label]}" if self.labels else name
