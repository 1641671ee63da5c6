"""This module has the limits on what a request may ask, and the error that refuses one."""

from dataclasses import dataclass

from nncli.diagnostics import NncliError

MOST_PROMPTS = 64
"""The texts that one request may have generated."""
UPLOAD_SECONDS = 60
"""The time that a body may take to arrive."""


@dataclass(frozen=True)
class RequestLimits:
    """`RequestLimits` bound the memory and the time that requests can take."""

    megabytes: int
    rows: int
    megapixels: int
    """Of all the pictures of a request."""
    tokens: int
    """Of a prompt and its new text together."""
    queue: int
    """The requests that may be arriving, waiting or running."""


class Refusal(NncliError):
    """A `Refusal` is an error with its HTTP status. Any other `NncliError` has 400."""

    def __init__(self, status: int, message: str, help: str | None = None) -> None:
        super().__init__(message, help=help)
        self.status = status
