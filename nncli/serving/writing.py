"""A `TextWriter` generates the texts of a request, within the limit on tokens."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from nncli.data.encoders import CategoryEncoder, LanguageEncoder
from nncli.data.text.chat import Messages
from nncli.diagnostics import NncliError, Report
from nncli.inference.generation.feedback import Feedback
from nncli.inference.generation.generated_text import GeneratedText
from nncli.inference.generation.generator import GenerationOptions, TextGenerator
from nncli.inference.generation.language import DEFAULT_STEPS, language_field, prompt_ids
from nncli.inference.predictor import Predictor
from nncli.inference.saved_model import SavedModel
from nncli.serving.limits import MOST_PROMPTS

Prompt = str | Messages

_CHARACTERS_PER_TOKEN = 32  # a prompt with more is refused before it is tokenized


class Piece(NamedTuple):
    """A `Piece` is more of the text for prompt `number`. Its last is empty, and has `ended`."""

    number: int
    text: str
    ended: GeneratedText | None = None


class TextWriter:
    """A `TextWriter` has one cache, so it must finish a request before it starts the next."""

    def __init__(self, saved: SavedModel, most_tokens: int) -> None:
        self._generator, self.most_tokens = TextGenerator(Predictor(saved)), most_tokens
        self.field = language_field(saved)
        encoder = saved.encoders.get(self.field or "")
        self.encoder = encoder if isinstance(encoder, LanguageEncoder) else None
        """The encoder of a language model. A model of characters or words has none."""

    @classmethod
    def of(cls, saved: SavedModel, most_tokens: int) -> TextWriter | None:
        """Return a writer whose programs are compiled, or None if the model continues no text."""
        writer, options = cls(saved, most_tokens), GenerationOptions(steps=2, raw=True)
        if writer.encoder:
            list(writer._generator.generate("a", options, Report()))
            return writer
        try:
            feedback = Feedback(saved)
        except NncliError:
            return None
        labels = [x.encoder for x in feedback.inputs if isinstance(x.encoder, CategoryEncoder)]
        if len(feedback.read_columns) > 1 or not labels or labels[0].shape:
            return None
        with suppress(NncliError):  # it may need a longer prompt
            list(writer._generator.generate("", options, Report()))
        return writer

    def check(self, prompts: Sequence[Prompt], options: GenerationOptions) -> None:
        """Refuse at once what is sure to be beyond the limits."""
        most = self.most_tokens
        if len(prompts) > MOST_PROMPTS:
            message = f"the request has {len(prompts):,} prompts, and the limit is {MOST_PROMPTS}"
            raise NncliError(message, help="send them in several requests")
        if (options.steps or 0) > most:
            raise NncliError(f"cannot generate {options.steps:,} tokens: the limit is {most:,}")
        if any(len(str(prompt)) > _CHARACTERS_PER_TOKEN * most for prompt in prompts):
            raise NncliError(f"the prompt is too long for the limit of {most:,} tokens")

    def write(
        self,
        prompts: Sequence[Prompt],
        options: GenerationOptions,
        send: Callable[[Piece], object],
        is_abandoned: threading.Event,
    ) -> None:
        """Check all the prompts, and then `send` the pieces of one text after another."""
        texts = []
        for number, prompt in enumerate(prompts):
            if is_abandoned.is_set():
                return
            try:
                texts.append(self._text(prompt, options))
            except NncliError as error:
                cause, where = error.diagnostics[0], f"row {number} of the request: "
                raise NncliError(
                    where * bool(prompts[1:]) + cause.message, help=cause.help
                ) from None
        for number, text in enumerate(texts):
            while not is_abandoned.is_set() and (piece := next(text, None)) is not None:
                send(Piece(number, piece))
            send(Piece(number, "", text))

    def _text(self, prompt: Prompt, options: GenerationOptions) -> GeneratedText:
        count = 0  # a model of characters reads only its last window
        if encoder := self.encoder:  # counted first, as `generate` makes room in the cache
            encoder = replace(encoder, form="document") if options.raw else encoder
            count = len(prompt_ids(encoder, prompt, None, options.adds_turn))
        if (room := self.most_tokens - count) < 1:
            message = f"the prompt has {count:,} tokens, and the limit is {self.most_tokens:,}"
            raise NncliError(f"{message} with its answer", help="shorten it")
        steps = min(options.steps or DEFAULT_STEPS, room)
        return self._generator.generate(prompt, replace(options, steps=steps), Report())
