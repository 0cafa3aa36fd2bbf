"""Running many small requests as few batches."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from onnxfuse import _native
from onnxfuse._arguments import by_name, integer, optional_integer, real
from onnxfuse.errors import InputError


class _Request(Future[list[Any]]):
    """It stays pending until its answer is ready, so it can be cancelled until then."""

    _answer: _native.Answer | None = None

    def cancel(self) -> bool:
        is_cancelled = super().cancel()
        if is_cancelled and self._answer is not None:
            self._answer.cancel()
        return is_cancelled

    def result(self, timeout: float | None = None) -> list[Any]:
        if timeout is None and self._answer is not None and not self.done():
            self._answer.hasten()
        return super().result(timeout)

    def _settle(self, answer: _native.Answer) -> None:
        if not self.set_running_or_notify_cancel():
            return
        try:
            results = answer.results()
        except Exception as error:
            # Without the traceback, whose frame would keep this future alive in a cycle.
            self.set_exception(error.with_traceback(None))
        else:
            self.set_result(results)


class Batcher:
    """Runs the requests that are waiting as one batch, and gives each its own part of the results.

    Any number of threads may use it at once. The model must treat rows independently.

    Args:
        session: The model, whose inputs have a dynamic first axis.
        pad: What each of these inputs is padded with, at the end of its other dynamic axes.
            Requests are joined only if they agree on the sizes of any other input.
        max_batch: The most rows in a batch: by default 32 on the CPU and 256 on a GPU.
        max_positions: The most positions, such as tokens, in a padded input of a batch.
        max_queue: The most requests that may wait.
        round_sizes: Pads batches further, to a few shapes that repeat. By default, on a GPU.
    """

    def __init__(
        self,
        session: _native.Session,
        pad: Mapping[str, float] | None = None,
        *,
        max_batch: int | None = None,
        max_positions: int | None = None,
        max_queue: int = 4096,
        round_sizes: bool | None = None,
    ) -> None:
        if not isinstance(session, _native.Session):
            raise InputError(f"session is a {type(session).__name__}; give an onnxfuse.Session")
        fills = by_name("pad", {} if pad is None else pad, "inputs to numbers")
        self._native = _native.Batcher(
            session,
            {name: real(f"the padding of {name!r}", value) for name, value in fills.items()},
            optional_integer("max_batch", max_batch),
            optional_integer("max_positions", max_positions),
            integer("max_queue", max_queue),
            None if round_sizes is None else bool(round_sizes),
        )
        # This also runs before the interpreter exits, after which no thread could settle a future.
        weakref.finalize(self, self._native.close)

    def submit(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        timeout: float | None = None,
    ) -> Future[list[Any]]:
        """Copies the inputs and returns at once. The future gives what `Session.run` would.

        Whatever is wrong with the request is the future's exception. One that still waits after
        `timeout` seconds gets a `DeadlineError`.

        Raises:
            QueueFullError: If `max_queue` requests are waiting.
            Error: If the batcher is closed.
        """
        request = _Request()
        try:
            request._answer = self._native.submit(request, output_names, input_feed, timeout)
        except InputError as error:
            request.set_exception(error.with_traceback(None))
        return request

    def close(self) -> None:
        """Accepts no more requests, and waits for the answers to the rest."""
        self._native.close()

    def stats(self) -> dict[str, int]:
        return self._native.stats()

    def __enter__(self) -> Batcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
