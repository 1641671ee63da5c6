"""This module answers `/invocations` as MLflow's server does, with the columns of `predict`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, create_model
from starlette.responses import Response

from nncli.data.text.chat import parse_messages
from nncli.diagnostics import NncliError
from nncli.inference.generation.generator import GenerationOptions
from nncli.serving.cells import RequestCells
from nncli.serving.endpoint import HttpCall, as_json, json_response, validated
from nncli.serving.inputs import prompt_column
from nncli.serving.limits import MOST_PROMPTS, RequestLimits
from nncli.serving.model_thread import ModelThread
from nncli.serving.payload import read_records
from nncli.serving.pictures import as_png
from nncli.serving.predicting import Answer, Params, Prediction
from nncli.serving.writing import Prompt
from nncli.sources.chunks import Array
from nncli.storage.picture_files import holds_pictures
from nncli.storage.result_files import Columns


class Invocations:
    """`Invocations` is the route, with what the OpenAPI schema says of it."""

    def __init__(self, model: ModelThread, limits: RequestLimits) -> None:
        self._model, self.most_rows = model, limits.rows
        params: dict[str, Any] = {}
        if predictor := model.predictor:
            self.columns, highest = predictor.columns, predictor.highest_interval
            params["probabilities"] = bool | None, Field(False, description="Give every class's")
            if highest:
                about = "Add bounds that hold this share of the values"
                params["interval"] = float | None, Field(None, gt=0, le=highest, description=about)
            self.results = [predictor.blank_answer(x) for x in (Params(), Params(True, highest))]
            """A row of the results without `params`, and one with all."""
        else:
            assert model.writer and model.writer.encoder
            self.columns = [prompt_column(model.writer.encoder)]
            self.most_rows = min(limits.rows, MOST_PROMPTS)
            self.results = [self._texts([""], [""])]
        config = ConfigDict(strict=True, extra="forbid")
        self.params: type[BaseModel] = create_model("params", __config__=config, **params)
        self._names = [column.name for column in self.columns]

    async def __call__(self, call: HttpCall) -> Response:
        cells = RequestCells(read_records(call.body, self._names, self.most_rows), self.columns)
        params = Params()
        if (given := call.body.get("params")) is not None:
            params = Params(**validated(self.params, given, "`params`").model_dump())
        if self._model.predictor:
            return json_response(await self._model.predict(Prediction(cells, params, _rendered)))
        prompts = [self._prompt(*each) for each in enumerate(cells.lists[self._names[0]])]
        texts, reasons = [""] * len(prompts), []
        greedy = GenerationOptions(temperature=0)
        async for piece in self._model.write(prompts, greedy, call.abandonment()):
            texts[piece.number] += piece.text
            reasons += [piece.ended.finish_reason or ""] if piece.ended else []
        return json_response(_body(self._texts(texts, reasons), ()))

    async def warm_up(self) -> None:
        """Predict an example, so that no request waits for an import."""
        if self._model.predictor:
            with suppress(NncliError):
                cells = RequestCells([{x.name: x.example for x in self.columns}], self.columns)
                await self._model.predict(Prediction(cells, Params(), _rendered))

    def _prompt(self, row: int, cell: Any) -> Prompt:
        """Return a text, or a conversation without the answer that it may end in."""
        if self.columns[0].kind == "text":
            return str(cell)
        text = cell if isinstance(cell, str) else as_json(cell).decode()
        messages = list(parse_messages(text, f"row {row} of the request: `{self._names[0]}`"))
        while messages and messages[-1]["role"] == "assistant":
            messages.pop()
        return messages

    def _texts(self, texts: Sequence[str], reasons: Sequence[str]) -> Columns:
        assert self._model.writer
        name = self._model.writer.field or ""
        return {name: np.array(texts, object), f"{name}_finish_reason": np.array(reasons, object)}


def _rendered(answer: Answer) -> bytes:
    return _body(answer.columns, answer.warnings)


def _cells(column: Array) -> Iterable[Any]:
    if holds_pictures(column):
        return (as_png(column[row]) for row in range(len(column)))
    return column.tolist() if column.ndim == 1 else map(np.ndarray.tolist, column)


def _body(columns: Columns, warnings: Sequence[str]) -> bytes:
    """Write one row at a time, so that a long answer lets the event loop run."""
    cells = map(_cells, columns.values())
    rows = (as_json(dict(zip(columns, row, strict=True))) for row in zip(*cells, strict=False))
    notes = b',"warnings":' + as_json(warnings) if warnings else b""
    return b'{"predictions":[' + b",".join(rows) + b"]" + notes + b"}"
