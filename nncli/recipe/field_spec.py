"""What the model builder knows of a field. The data package fills it in."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class FieldSpec:
    name: str
    kind: Literal["number", "category"]
    """Real numbers (`features` and `image` too), or class indices (`tokens` too)."""
    shape: tuple[int, ...] | None
    """One row's. Without data a size may be `UNKNOWN`, and `None` means that the rank is too."""
    classes: int | None = None
    class_weights: tuple[float, ...] | None = None
    """With `balance`, each class's weight in the loss."""
    masked: bool = False
    """Whether the data also gives `NAME.known`, which is false where the target is blank."""
    padded: bool = False
    """Whether the data also gives `NAME.length`: how much of the first axis is not padding."""
