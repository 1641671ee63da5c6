"""This module generates with a language model: one whose target has a pretrained tokenizer."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nncli.data.encoders import LanguageEncoder
from nncli.data.fields import field_spec
from nncli.data.text.chat import Messages, exchange, parse_messages
from nncli.diagnostics import NncliError, Report
from nncli.inference.generation.decoders import CachedDecoder, WindowDecoder, starts_alike
from nncli.inference.generation.decoding_graph import DecodingGraph, decoding_graph
from nncli.inference.generation.generated_text import FinishReason, Tokens
from nncli.inference.generation.sampling import Sampling
from nncli.inference.saved_model import SavedModel
from nncli.ir.graph import Value
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.model import Model
from nncli.runtime.runner import fields_read
from nncli.wording import quoted

DEFAULT_STEPS = 500
_MIN_LENGTH = 1024  # of a cache that goes beyond the trained length


def language_field(saved: SavedModel) -> str | None:
    """Return the name of the target whose next tokens the model predicts, if it has one."""
    targets = saved.model.objective.targets
    return next((x for x in targets if isinstance(saved.encoders[x], LanguageEncoder)), None)


def prompt_ids(
    encoder: LanguageEncoder, prompt: str | Messages, system: str | None, adds_turn: bool = False
) -> list[int]:
    """Check a text or a conversation, and lay it out as in training."""
    if prompt == "" and encoder.form != "document":
        raise NncliError("the prompt is empty", help="give the model something to answer")
    if system is not None or not isinstance(prompt, str):
        if encoder.form == "document" or encoder.separator is not None:
            message = "the model reads plain text, and no conversation or system message"
            raise NncliError(message, help="give all that it should read as the prompt")
        messages = exchange(prompt) if isinstance(prompt, str) else prompt
        first = [] if system is None else [{"role": "system", "content": system}]
        prompt = parse_messages(json.dumps([*first, *messages]), "the prompt")
        if not prompt or (prompt[-1]["role"] == "assistant" and not adds_turn):
            advice = "end it with a message of the role `user`"
            raise NncliError("the conversation leaves nothing to answer", help=advice)
    try:
        json.dumps(prompt, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise NncliError("the prompt is not valid Unicode", help="give it in UTF-8") from None
    return encoder.encode_prompt(prompt)


class LanguageModel:
    """A `LanguageModel` keeps its compiled decoder, and what that has read, from call to call.

    Several threads may generate at once. They take turns for each token.
    """

    def __init__(self, saved: SavedModel, name: str) -> None:
        encoder = saved.encoders[name]
        assert isinstance(encoder, LanguageEncoder)
        if others := fields_read([saved.model.objective.targets[name].prediction]) - {name}:
            raise NncliError(
                f"the model also reads {quoted(sorted(others))}, which a prompt does not give",
                help=f"train it with all its input in `{name}`",
            )
        self.name, self.encoder, self._saved = name, encoder, saved
        self._limit = max(encoder.length, encoder.tokenizer.limit or 0)
        self._decoder: CachedDecoder | WindowDecoder | None = None
        self._lock = threading.RLock()

    def check_room(self, ids: list[int], steps: int) -> None:
        """Refuse a prompt that the model cannot read whole."""
        if len(ids) > (length := self._with_room(len(ids) + min(steps, DEFAULT_STEPS) - 1).length):
            message = f"the prompt has {len(ids):,} tokens, but the model reads {length:,} at most"
            raise NncliError(message, help="shorten it")

    def new_ids(
        self, prompt: list[int], steps: int, sampling: Sampling
    ) -> Iterator[tuple[int, FinishReason | None]]:
        """Yield each id that follows the prompt. The last has the reason to finish."""
        ids, size = list(prompt), self.encoder.tokenizer.size
        for step in range(1, steps + 1):
            with self._lock:
                logits = self._with_room(len(ids)).logits(ids)[:size]
            if not np.isfinite(logits.max()):
                message = f"the logits of `{self.name}` are not finite at step {step:,}"
                raise NncliError(message, help="check that the model has not diverged")
            ids.append(token := sampling.draw_token(logits, step))
            reason: FinishReason | None = None
            if token in self.encoder.end_ids:
                reason = "end"
            elif step == steps:
                reason = "steps"
            elif len(ids) > self._with_room(len(ids)).length:
                reason = "limit"
            yield token, reason
            if reason:
                return

    def tokens(
        self, encoder: LanguageEncoder, prompt: list[int], steps: int, sampling: Sampling
    ) -> Tokens:
        """Yield the text of each new id. `encoder` is the one that laid the prompt out."""
        stream = encoder.stream(prompt)
        for token, reason in self.new_ids(prompt, steps, sampling):
            text = "" if reason == "end" else stream.add(token)
            yield text + stream.rest() if reason else text, reason

    def _with_room(self, count: int) -> CachedDecoder | WindowDecoder:
        """Return a decoder for `count` tokens, or else for as many as the model allows."""
        with self._lock:
            if self._decoder is None or self._decoder.length < min(count, self._limit):
                self._decoder = None  # its cache is freed first
                self._decoder = self._new_decoder(count)
            return self._decoder

    def _new_decoder(self, count: int) -> CachedDecoder | WindowDecoder:
        saved, trained = self._saved, self.encoder.length
        values = self._logits_and_inputs(saved.model)
        if (own := decoding_graph(*values)) is None:
            self._limit, pad_id = trained, self.encoder.tokenizer.pad_id
            seed = saved.recipe.seed
            return WindowDecoder(saved, *values, runs=DEFAULT_STEPS, seed=seed, pad_id=pad_id)
        length = min(self._limit, max(_MIN_LENGTH, 1 << (count - 1).bit_length()))
        while min(count, length) > trained:
            if (longer := self._rebuilt(length)) and starts_alike(saved, own, longer):
                return CachedDecoder(saved, longer, DEFAULT_STEPS)
            self._limit = length = max(trained, 1 << (length - 1).bit_length() - 1)
        return CachedDecoder(saved, own, DEFAULT_STEPS)

    def _logits_and_inputs(self, model: Model) -> tuple[Value, Value, Value | None]:
        """Return a model's logits, its ids, and their number."""
        field = model.fields[self.name]
        assert field.value
        logits = model.objective.targets[self.name].prediction
        return logits, field.value, field.members["length"].value

    def _rebuilt(self, length: int) -> DecodingGraph | None:
        """Build the model for texts of another length, unless its weights rule that out."""
        saved, report = self._saved, Report()
        encoder, targets = replace(self.encoder, length=length), saved.model.objective.targets
        spec = field_spec(self.name, encoder, saved.data, targets)
        model_spec = replace(saved.model_spec, specs={**saved.model_spec.specs, self.name: spec})
        *_, stage = saved.recipe.stage_items(report).values()
        model = model_spec.build(report, saved.model.mode, stage)
        if self.name not in model.objective.targets:  # an error elsewhere does no harm
            return None
        values = self._logits_and_inputs(model)
        trained = {name: tensor.value.type for name, tensor in saved.model.tensors.items()}
        read = fed_inputs(values[:1], FeedKind.TENSOR).items()
        return decoding_graph(*values) if all(trained.get(k) == x.type for k, x in read) else None
