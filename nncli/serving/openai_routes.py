"""This module answers OpenAI's routes for embeddings, completions and chats."""

from __future__ import annotations

import base64
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from starlette.responses import Response, StreamingResponse

from nncli.data.encoders import PretrainedTokensEncoder, TokensEncoder
from nncli.inference.generation.generated_text import GeneratedText
from nncli.inference.generation.generator import GenerationOptions
from nncli.serving.cells import RequestCells
from nncli.serving.endpoint import (
    BadOption,
    Handler,
    HttpCall,
    as_json,
    error_body,
    json_response,
    validated,
)
from nncli.serving.limits import RequestLimits
from nncli.serving.model_thread import ModelThread
from nncli.serving.openai_bodies import ChatBody, CompletionBody, EmbeddingsBody, GenerationBody
from nncli.serving.payload import check_row_count
from nncli.serving.predicting import Answer, BatchPredictor, Params, Prediction
from nncli.serving.writing import Piece, Prompt

EMBEDDINGS, COMPLETIONS, CHAT = "/v1/embeddings", "/v1/completions", "/v1/chat/completions"

_COMPLETION_TOKENS = 16  # OpenAI's default

Json = dict[str, Any]


class OpenAiRoutes:
    """`OpenAiRoutes` has a handler for each of the routes that suit the model."""

    def __init__(self, model: ModelThread, name: str, limits: RequestLimits) -> None:
        self._model, self._name, self._limits = model, name, limits
        self.card = {
            "id": name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "nncli",
        }
        self.handlers: dict[str, Handler] = {}
        if model.predictor and (found := _embedding(model.predictor)):
            self._field, self._output, self.dimensions = found
            self.handlers[EMBEDDINGS] = self._embed
        if model.writer:
            self.handlers[COMPLETIONS] = self._complete
        if model.writer and (encoder := model.writer.encoder) and encoder.form != "document":
            self.reads_one_message = encoder.separator is not None
            self.handlers[CHAT] = self._chat

    async def _embed(self, call: HttpCall) -> Response:
        assert self._model.predictor
        given = call.body.get("input") if isinstance(call.body, dict) else None
        if isinstance(given, list):
            check_row_count(len(given), self._limits.rows)
            if any(isinstance(each, int | list) for each in given):
                advice = "for LangChain, set `check_embedding_ctx_length=False`"
                raise BadOption("input", f"`input` must be text, and not ids of tokens ({advice})")
        body, columns = (
            validated(EmbeddingsBody, call.body, "the body"),
            self._model.predictor.columns,
        )
        if body.dimensions not in (None, self.dimensions):
            raise BadOption("dimensions", f"the embeddings have {self.dimensions:,} `dimensions`")
        texts = [body.input] if isinstance(body.input, str) else body.input
        cells = RequestCells([{columns[0].name: text} for text in texts], columns)
        render = partial(self._embeddings, body.encoding_format == "base64")
        return json_response(await self._model.predict(Prediction(cells, Params(), render)))

    def _embeddings(self, in_base64: bool, answer: Answer) -> bytes:
        def item(index: int, vector: Any) -> bytes:
            own = base64.b64encode(vector.astype("<f4")).decode() if in_base64 else vector.tolist()
            return as_json({"object": "embedding", "index": index, "embedding": own})

        lengths = np.empty(len(answer.indices), np.int64)
        answer.rows.gather(f"{self._field}.length", answer.indices, lengths)
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), int(lengths.sum()))
        rest: Json = {"object": "list", "model": self._name, "usage": usage}
        rest |= {"warnings": answer.warnings} if answer.warnings else {}
        items = (item(*each) for each in enumerate(answer.columns[self._output]))
        return b'{"data":[' + b",".join(items) + b"]," + as_json(rest)[1:]

    async def _complete(self, call: HttpCall) -> Response:
        body = validated(CompletionBody, call.body, "the body")
        prompts = [body.prompt] if isinstance(body.prompt, str) else body.prompt
        steps = body.max_tokens or min(_COMPLETION_TOKENS, self._limits.tokens)
        return await self._generate(call, body, prompts, steps)

    async def _chat(self, call: HttpCall) -> Response:
        body = validated(ChatBody, call.body, "the body")
        prompt: Prompt = (messages := [message.for_template() for message in body.messages])
        if self.reads_one_message:
            if [message["role"] for message in messages] != ["user"]:
                raise BadOption("messages", "the model reads one message, of the role `user`")
            prompt = messages[0]["content"]
        steps = body.max_completion_tokens or body.max_tokens
        return await self._generate(call, body, [prompt], steps)

    async def _generate(
        self, call: HttpCall, body: GenerationBody, prompts: Sequence[Prompt], steps: int | None
    ) -> Response:
        is_chat = isinstance(body, ChatBody)
        options = GenerationOptions(
            steps=steps,
            temperature=1 if body.temperature is None else body.temperature,
            top_k=1 if body.top_p == 0 else max(body.top_k or 0, 0) or None,
            top_p=body.top_p or 1,
            seed=secrets.randbits(63) if body.seed is None else body.seed,
            stop=body.stop or (),
            raw=not is_chat,
            adds_turn=True,
        )
        kind = "chat.completion" if is_chat else "text_completion"
        head = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": f"{kind}.chunk" if is_chat and body.stream else kind,
            "created": int(time.time()),
            "model": self._name,
        }
        pieces = self._model.write(prompts, options, call.abandonment())
        if body.stream:
            first = await anext(pieces, None)  # so that a bad prompt gets its status
            has_usage = bool(body.stream_options and body.stream_options.include_usage)
            choice = _chat_delta if is_chat else _text_choice
            events = _events(head, first, pieces, choice, has_usage)
            return StreamingResponse(
                events, 200, {"Cache-Control": "no-cache"}, "text/event-stream"
            )
        texts, ended = [""] * len(prompts), []
        async for piece in pieces:
            texts[piece.number] += piece.text
            ended += [piece._replace(text=texts[piece.number])] if piece.ended else []
        choices = list(map(_chat_choice if is_chat else _text_choice, ended))
        usage = _usage([piece.ended for piece in ended if piece.ended])
        return json_response(as_json(head | {"choices": choices, "usage": usage}))


def _embedding(predictor: BatchPredictor) -> tuple[str, str, int] | None:
    """Return the field, the output and its size, if the model turns one text into one vector."""
    encoders, targets = predictor.encoders, predictor.saved.model.objective.targets
    is_text = all(isinstance(x, TokensEncoder | PretrainedTokensEncoder) for x in encoders.values())
    if not is_text or len(predictor.columns) != 1 or predictor.is_series:
        return None
    outputs = predictor.saved.model.objective.outputs.keys() - targets.keys()
    sizes = {
        name: row.shape[1]
        for name, row in predictor.blank_answer(Params()).items()
        if name in outputs and row.ndim == 2 and row.dtype.kind == "f"
    }
    name = next(iter(sizes)) if len(sizes) == 1 else "embedding"
    return (next(iter(encoders)), name, sizes[name]) if name in sizes else None


async def _events(
    head: Json,
    piece: Piece | None,
    pieces: AsyncIterator[Piece],
    choice: Callable[[Piece], Json],
    has_usage: bool,
) -> AsyncIterator[bytes]:
    """Yield the server-sent events for `piece` and the `pieces` after it."""

    def event(data: Json) -> bytes:
        return b"data: " + as_json(data) + b"\n\n"

    ended, head = [], head | ({"usage": None} if has_usage else {})
    if choice is _chat_delta:
        opening = _chat_delta(Piece(0, "")) | {"delta": {"role": "assistant", "content": ""}}
        yield event(head | {"choices": [opening]})
    try:
        while piece:
            ended += [piece.ended] if piece.ended else []
            yield event(head | {"choices": [choice(piece)]})
            piece = await anext(pieces, None)
    except Exception as error:
        yield event(error_body(error, CHAT)[1])
        return
    if has_usage:
        yield event(head | {"choices": [], "usage": _usage(ended)})
    yield b"data: [DONE]\n\n"


def _choice(piece: Piece) -> Json:
    reason = piece.ended and ("stop" if piece.ended.finish_reason in ("end", "stop") else "length")
    return {"index": piece.number, "logprobs": None, "finish_reason": reason}


def _text_choice(piece: Piece) -> Json:
    return _choice(piece) | {"text": piece.text}


def _chat_choice(piece: Piece) -> Json:
    return _choice(piece) | {"message": {"role": "assistant", "content": piece.text}}


def _chat_delta(piece: Piece) -> Json:
    return _choice(piece) | {"delta": {"content": piece.text} if piece.text else {}}


def _usage(texts: Sequence[GeneratedText]) -> Json:
    given, new = sum(x.prompt_tokens for x in texts), sum(x.new_tokens for x in texts)
    return {"prompt_tokens": given, "completion_tokens": new, "total_tokens": given + new}
