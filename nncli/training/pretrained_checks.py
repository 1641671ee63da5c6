"""This module checks each `pretrained` node against its files, before any weight is read."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from nncli.data.encoders import Encoder
from nncli.diagnostics import Report
from nncli.model.model import Model


def check_pretrained(
    model: Model, loaded: Collection[str], encoders: Mapping[str, Encoder], report: Report
) -> None:
    """Report the first tensor of each node that its files lack, unless `load` gives it."""
    for node in model.root.walk():
        if node.type == "pretrained":
            with report.catching(node.span):
                for tensor in node.tensors():
                    if tensor.pretrained and tensor.path not in loaded:
                        tensor.pretrained.locate()
