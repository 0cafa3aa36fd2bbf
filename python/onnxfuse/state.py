"""Inputs that a session carries from each run to the next."""

from __future__ import annotations

from collections.abc import Mapping

from onnxfuse import _native
from onnxfuse._arguments import optional_integer
from onnxfuse.errors import InputError


class State(_native.State):
    """Pairs of inputs and outputs that stay on the session's device, such as a key-value cache.

    Args:
        session: The model, which may have any number of states at once.
        pairs: From each input to the output that is its next value. By default, an input named
            like "past" goes with the output named like "present".
        capacity: The most positions that a state may grow to.
    """

    def __init__(
        self,
        session: _native.Session,
        pairs: Mapping[str, str] | None = None,
        *,
        capacity: int | None = None,
    ) -> None:
        pairs = pairs or {}
        if not isinstance(pairs, Mapping) or not all(
            isinstance(name, str) for pair in pairs.items() for name in pair
        ):
            raise InputError("pairs must be a dict from the names of inputs to those of outputs")
        super().__init__(session, dict(pairs), optional_integer("capacity", capacity))
