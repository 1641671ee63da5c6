"""This module reads a pretrained model's preprocessor_config.json, as `transformers` does."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nncli.data.images.pixels import Pixels, Size
from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array
from nncli.sources.hub import Repository
from nncli.wording import quoted

_COMMON: dict[str, Any] = {
    "do_resize": True,
    "do_center_crop": False,
    "crop_size": None,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": _COMMON | {"size": 224, "resample": 2},
    "ConvNext": _COMMON | {"size": 384, "resample": 3, "crop_pct": 0.875},
    "Bit": _COMMON
    | {"size": 224, "resample": 3, "do_center_crop": True, "crop_size": 224}
    | {"image_mean": (0.48145466, 0.4578275, 0.40821073)}
    | {"image_std": (0.26862954, 0.26130258, 0.27577711)},
}
"""The settings of each kind of processor, with the values that a file may leave out."""
_KIND_OF_MODEL = {"vit": "ViT", "resnet": "ConvNext", "convnext": "ConvNext", "dinov2": "Bit"}
_KIND_KEYS = ("image_processor_type", "feature_extractor_type")
_HARMLESS = (*_KIND_KEYS, "processor_class", "do_convert_rgb", "data_format", "default_to_square")
_LEAST_SQUASHED = 384  # ConvNeXt's processor crops only below this size


@dataclass(frozen=True)
class Preprocessor:
    """A `Preprocessor` resizes, crops the centre and standardises. Its attributes are stored."""

    resize: int | tuple[int, int]
    """The length of the shorter side, or the height and width."""
    size: tuple[int, int]
    """The height and width of the crop."""
    resample: int
    """Pillow's number for the filter."""
    mean: tuple[float, ...]
    """What is subtracted from each channel of pixels in 0..1."""
    deviation: tuple[float, ...]

    def resized(self, height: int, width: int) -> Size:
        """Return the size to which an image is resized before the crop."""
        if not isinstance(self.resize, int):
            return self.resize
        short, long = self.resize, int(self.resize * max(height, width) / min(height, width))
        return (long, short) if width <= height else (short, long)


@dataclass(eq=False, kw_only=True)
class StandardisedPixels(Pixels):
    """`StandardisedPixels` applies a preprocessor's mean and deviation to each batch."""

    preprocessor: Preprocessor

    def _encode(self, batch: Array, out: Array) -> None:
        super()._encode(batch, out)
        count = out.shape[1] // self.channels
        out -= np.tile(np.array(self.preprocessor.mean, out.dtype), count)
        out /= np.tile(np.array(self.preprocessor.deviation, out.dtype), count)


def read_preprocessor(source: str | Path) -> Preprocessor:
    """Read the preprocessor of a folder, or of a model on the Hub."""
    repository, name = Repository(source), "preprocessor_config.json"
    repository.file(name)
    try:
        given = {key: x for key, x in repository.json(name).items() if x is not None}
        return _preprocessor(given, _kind(given, repository))
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise NncliError(
            f"cannot follow {name} of `{source}`: {error}",
            help="set `size` in place of `preprocessor`, and standardise in the model",
        ) from None


def _kind(given: dict[str, Any], repository: Repository) -> str:
    """Return the processor that the file names, or else that of the model's type."""
    named = next((given[key] for key in _KIND_KEYS if key in given), None)
    named = named or (repository.json("config.json") or {}).get("model_type")
    for kind in _DEFAULTS:
        classes = f"{kind}ImageProcessor", f"{kind}FeatureExtractor"
        if str(named).startswith(classes) or _KIND_OF_MODEL.get(str(named)) == kind:
            return kind
    found = f"it is for `{named}`" if named else "it has no `image_processor_type`"
    raise ValueError(f"{found}, and the known processors are {quoted(_DEFAULTS)}")


def _preprocessor(given: dict[str, Any], kind: str) -> Preprocessor:
    settings = _DEFAULTS[kind] | given
    unknown = given.keys() - _DEFAULTS[kind].keys() - set(_HARMLESS)
    if unknown := {key for key in unknown if given[key] is not False}:
        raise ValueError(f"it has the unknown setting {quoted(sorted(unknown))}")
    if not settings["do_resize"] or settings["resample"] not in range(6):
        raise ValueError("it must resize, with a `resample` from 0 to 5")
    size = resize = _size(settings, "size", given.get("default_to_square", kind == "ViT"))
    if kind == "ConvNext" and isinstance(size, int):
        resize = int(size / settings["crop_pct"]) if size < _LEAST_SQUASHED else (size, size)
        size = size, size
    if settings["do_center_crop"]:
        size = _size(settings, "crop_size", True)
    if isinstance(size, int) or (np.array(size) > resize).any():
        raise ValueError("it must give all images one size, without padding")
    scale = 255 * (settings["rescale_factor"] if settings["do_rescale"] else 1)
    moments = (
        (settings["image_mean"], settings["image_std"]) if settings["do_normalize"] else (0, 1)
    )
    mean, deviation = (tuple(float(x) / scale for x in np.broadcast_to(m, 3)) for m in moments)
    if not min(deviation) > 0:
        raise ValueError("`image_std` must be positive")
    return Preprocessor(resize, size, settings["resample"], mean, deviation)


def _size(settings: dict[str, Any], key: str, is_square: bool) -> int | Size:
    """Read a size as the length of the shorter side, or as a height and a width."""
    size = settings[key]
    if isinstance(size, dict):
        size = {name: x for name, x in size.items() if x is not None}
    match size:
        case int() if size > 0:
            return (size, size) if is_square else size
        case {"shortest_edge": int(side)} if len(size) == 1 and side > 0:
            return side
        case {"height": int(height), "width": int(width)} | [int(height), int(width)]:
            if len(size) == 2 and min(height, width) > 0:
                return height, width
    raise ValueError(f"its `{key}` is {size}")
