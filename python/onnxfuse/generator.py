"""Continuing sequences of tokens with a language model."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from onnxfuse import _native
from onnxfuse._arguments import integer, optional_integer, real, thread_count, token_ids
from onnxfuse.errors import ModelError
from onnxfuse.session import Precision, Weights


class Generator(_native.Generator):
    """A language model. Requests from any number of threads run as one batch.

    Args:
        folder_or_file: An export of Optimum or onnxruntime-genai, or the file of a decoder.
        device, threads, tf32, precision, weights: As for a `Session`.
        max_length: The most tokens in a prompt and its answer. By default, what the model allows.
        max_batch: How many requests are served at once. The rest wait.
        kept_caches: How many caches of ended requests are kept, for prompts that begin as they did.
    """

    def __init__(
        self,
        folder_or_file: str | os.PathLike[str],
        device: str = "auto",
        threads: int | None = None,
        *,
        tf32: bool = False,
        precision: Precision | None = None,
        weights: Weights | None = None,
        max_length: int | None = None,
        max_batch: int = 16,
        kept_caches: int = 4,
    ) -> None:
        if not isinstance(folder_or_file, str | os.PathLike):
            raise ModelError(f"the model is a {type(folder_or_file).__name__}; give a path")
        super().__init__(
            os.fspath(folder_or_file),
            str(device),
            thread_count(threads),
            tf32,
            precision,
            weights,
            optional_integer("max_length", max_length),
            integer("max_batch", max_batch),
            integer("kept_caches", kept_caches),
        )

    def generate(
        self,
        prompt: Iterable[int],
        max_new_tokens: int,
        *,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Iterable[int] | None = None,
        **encoder_inputs: Any,
    ) -> _native.Generation:
        """The tokens that follow `prompt`, one by one. Dropping the iterator cancels the rest.

        Args:
            temperature: 0 takes the likeliest token.
            top_k, top_p: Draw only from this many of the likeliest tokens, and then from the
                fewest that have this probability.
            stop: Tokens that end the answer, and are its last. By default, the model's own.
            encoder_inputs: For an encoder-decoder, whose `prompt` then starts the answer.
        """
        return self._generate(
            token_ids("the prompt", prompt),
            integer("max_new_tokens", max_new_tokens),
            real("temperature", temperature),
            optional_integer("top_k", top_k),
            None if top_p is None else real("top_p", top_p),
            None if seed is None else integer("seed", seed) % 2**64,
            None if stop is None else token_ids("stop", stop),
            encoder_inputs,
        )
