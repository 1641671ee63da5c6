"""This module finds the pretrained tensors that no stage changes, which can stay in their files."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nncli.training.stage import Stage


def constant_tensors(stages: Sequence[Stage]) -> list[str]:
    """Return their paths, which are the same in every stage.

    A model that a stage tunes without freezing any of it has none, or its run would depend on the
    base for the sake of a part that the loss does not use.
    """
    changed: set[str] = set()
    for stage in stages:
        tensors, paths = stage.evaluation.tensors, {*stage.reset}
        if stage.options.steps or stage.options.epochs:
            paths |= {*stage.trainable, *(x.tensor.path for x in stage.training.buffer_updates)}
            paths = paths | _tuned_whole(stage)
        changed |= {x.family for path, x in tensors.items() if path in paths or x.copies}
    return [
        path
        for path, tensor in stages[0].evaluation.tensors.items()
        if tensor.pretrained and tensor.role in ("parameter", "buffer")
        if tensor.family not in changed
    ]


def _tuned_whole(stage: Stage) -> set[str]:
    """Return the tensors of the pretrained models of which the stage freezes nothing."""
    tensors = stage.evaluation.tensors
    bases = {path: x.pretrained.files for path, x in tensors.items() if x.pretrained}

    def bases_of(paths: Iterable[str]) -> set[object]:
        return {bases[path] for path in paths if path in bases}

    tuned = bases_of(stage.trainable) - bases_of(stage.frozen)
    return {path for path, base in bases.items() if base in tuned}
