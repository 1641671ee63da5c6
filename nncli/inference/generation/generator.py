"""A `TextGenerator` writes text with a language model or a character model, for any prompt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nncli.data.text.chat import Messages
from nncli.diagnostics import NncliError, Report
from nncli.inference.generation.generated_text import GeneratedText
from nncli.inference.generation.language import (
    DEFAULT_STEPS,
    LanguageModel,
    language_field,
    prompt_ids,
)
from nncli.inference.generation.sampling import Sampling
from nncli.inference.generation.text import continue_text
from nncli.inference.predictor import Predictor

_MAX_STEPS = 10_000_000


@dataclass(frozen=True)
class GenerationOptions:
    """`GenerationOptions` are those of the `generate` command."""

    steps: int | None = None
    temperature: float = 1
    top_k: int | None = None
    top_p: float = 1
    seed: int | None = None
    stop: str | Sequence[str] = ()
    system: str | None = None
    raw: bool = False
    """Whether a model that answers should continue the prompt as plain text instead."""
    adds_turn: bool = False
    """Whether a conversation that ends in an answer gets another one, as it does from OpenAI."""

    def __post_init__(self) -> None:
        if self.steps is not None and not 1 <= self.steps <= _MAX_STEPS:
            advice = f"give 1 to {_MAX_STEPS:,}"
            raise NncliError(f"cannot generate {self.steps:,} steps", help=advice)
        if "" in self.stops:
            raise NncliError("a stop text is empty", help="give the text at which to stop")
        self.sampling(0)  # it checks the rest, before a model is opened

    @property
    def stops(self) -> Sequence[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    def sampling(self, default_seed: int) -> Sampling:
        seed = default_seed if self.seed is None else self.seed
        return Sampling(seed, self.temperature, self.top_k, self.top_p)


class TextGenerator:
    """A `TextGenerator` holds what can be kept between prompts. Threads may share it."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def __reduce__(self) -> tuple[type[TextGenerator], tuple[Predictor]]:
        """A copy or a pickle holds only the model, and compiles its own programs."""
        return TextGenerator, (self.predictor,)

    @cached_property
    def _language_model(self) -> LanguageModel | None:
        name = language_field(saved := self.predictor.saved)
        return LanguageModel(saved, name) if name else None

    def generate(
        self, prompt: str | Messages, options: GenerationOptions, report: Report
    ) -> GeneratedText:
        """Return the text for a prompt or a conversation. A bad one raises before any iteration."""
        self.predictor.saved.model.require("targets")
        steps = options.steps or DEFAULT_STEPS
        sampling = options.sampling(self.predictor.saved.recipe.seed)
        if (model := self._language_model) is None:
            if options.system is not None or not isinstance(prompt, str):
                message = "only a language model reads a conversation or a system message"
                raise NncliError(message, help="give the text to continue as the prompt")
            count, tokens = continue_text(self.predictor, prompt, steps, sampling, report)
            return GeneratedText(tokens, options.stops, count)
        encoder = replace(model.encoder, form="document") if options.raw else model.encoder
        ids = prompt_ids(encoder, prompt, options.system, options.adds_turn)
        model.check_room(ids, steps)
        return GeneratedText(
            model.tokens(encoder, ids, steps, sampling),
            options.stops,
            len(ids),
            is_answer=encoder.form != "document",
            expects_end=options.steps is None,
        )
