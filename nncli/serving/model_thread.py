"""A `ModelThread` runs the model apart from the event loop, which so stays free to answer."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from nncli.diagnostics import NncliError
from nncli.engine.threads import thread_limit
from nncli.inference.generation.answers import only_writes_text
from nncli.inference.generation.generator import GenerationOptions
from nncli.inference.saved_model import SavedModel
from nncli.serving.limits import RequestLimits
from nncli.serving.predicting import BatchPredictor, Outcome, Prediction
from nncli.serving.writing import Piece, Prompt, TextWriter


class ModelThread:
    """A `ModelThread` does one job at a time: a batch of predictions, or one request's texts."""

    def __init__(self, saved: SavedModel, limits: RequestLimits) -> None:
        """Compile the model's programs."""
        self.predictor: BatchPredictor | None = None
        self.writer: TextWriter | None = None
        self._executor = ThreadPoolExecutor(1, "nncli-model")
        self._context = ExitStack()
        self._waiting: deque[tuple[Prediction, asyncio.Future[bytes]]] = deque()
        try:
            self._executor.submit(self._start, saved, limits).result()
        except BaseException:
            self.close()
            raise

    def _start(self, saved: SavedModel, limits: RequestLimits) -> None:
        self._context.enter_context(thread_limit(saved.parallel.threads))
        if not only_writes_text(saved):
            self.predictor = BatchPredictor(saved, limits)
        try:
            self.writer = TextWriter.of(saved, limits.tokens)
        except NncliError:
            if not self.predictor:
                raise

    def close(self) -> None:
        self._executor.submit(self._context.close)
        self._executor.shutdown()

    def predict(self, request: Prediction) -> Awaitable[bytes]:
        """Queue a request. It never waits for others, but joins those that wait with it."""
        loop = asyncio.get_running_loop()
        self._waiting.append((request, future := loop.create_future()))
        if len(self._waiting) <= 1:  # otherwise the job for the first has yet to take them all
            self._executor.submit(self._predict_waiting, loop)
        return future

    def _predict_waiting(self, loop: asyncio.AbstractEventLoop) -> None:
        assert self.predictor
        futures = {}
        while self._waiting:
            request, futures[request] = self._waiting.popleft()

        def settle(outcomes: Sequence[Outcome]) -> None:
            for request, outcome in outcomes:
                if (future := futures.pop(request)).cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

        for outcomes in self.predictor.answer(list(futures)):
            loop.call_soon_threadsafe(settle, outcomes)

    async def write(
        self, prompts: Sequence[Prompt], options: GenerationOptions, is_abandoned: threading.Event
    ) -> AsyncIterator[Piece]:
        """Yield the pieces of the texts. The model does not wait for a client that reads slowly."""
        assert self.writer
        self.writer.check(prompts, options)
        loop, pieces = asyncio.get_running_loop(), asyncio.Queue[Piece | None]()

        def send(piece: Piece) -> None:
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

        job = loop.run_in_executor(
            self._executor, self.writer.write, prompts, options, send, is_abandoned
        )
        job.add_done_callback(lambda _: pieces.put_nowait(None))
        while piece := await pieces.get():
            yield piece
        await job
