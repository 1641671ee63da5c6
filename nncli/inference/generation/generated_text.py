"""A `GeneratedText` is a text that comes piece by piece, and ends before any of its stop texts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from nncli.diagnostics import Diagnostic
from nncli.wording import counted

FinishReason = Literal["end", "stop", "steps", "limit"]
"""The end token, a stop text, the number of steps, or the model's limit of positions."""
Tokens = Iterable[tuple[str, FinishReason | None]]
"""The text that each new token adds, which may be empty. The last has the reason to finish."""


class GeneratedText(Iterator[str]):
    """A `GeneratedText` yields pieces of text. The model runs only while the next is awaited."""

    def __init__(
        self,
        tokens: Tokens,
        stops: Sequence[str],
        prompt_tokens: int,
        *,
        is_answer: bool = False,
        expects_end: bool = False,
    ) -> None:
        """With `expects_end`, running out of steps is worth a warning."""
        self.prompt_tokens = prompt_tokens
        self.new_tokens = 0
        """The number of tokens so far, with the end token and those of a stop text."""
        self.finish_reason: FinishReason | None = None
        """Why the text has ended, or None while there is more."""
        self.is_answer = is_answer
        """Whether the text answers the prompt, rather than continues it."""
        self._expects_end, self._pieces = expects_end, self._until(stops, tokens)

    def __next__(self) -> str:
        return next(self._pieces)

    def _until(self, stops: Sequence[str], tokens: Tokens) -> Iterator[str]:
        """Yield the tokens' text, holding back an ending that may be the start of a stop text."""
        held = ""
        for text, reason in tokens:
            self.new_tokens += 1
            held += text
            if found := [held.index(stop) for stop in stops if stop in held]:
                held, reason = held[: min(found)], "stop"
            starts = (at for at in range(len(held)) if any(x.startswith(held[at:]) for x in stops))
            sure = len(held) if reason else next(starts, len(held))
            self.finish_reason = reason
            if sure:
                yield held[:sure]
            if reason:
                return
            held = held[sure:]

    @property
    def warning(self) -> Diagnostic | None:
        """The warning for a text that has been cut off, unless the caller set the steps."""
        cut = f"the text is cut off after {counted(self.new_tokens, 'token')}"
        if self.finish_reason == "limit":
            message = f"{cut}, as the model reads {self.prompt_tokens + self.new_tokens - 1:,}"
            advice = "a shorter prompt leaves more room"
            return Diagnostic(f"{message} at most", help=advice, severity="warning")
        if self.finish_reason == "steps" and self._expects_end:
            return Diagnostic(cut, help="`--steps N` allows more", severity="warning")
        return None
