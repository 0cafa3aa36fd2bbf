"""Checks of the numbers that callers pass, so that a wrong one gets an error that names it."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from onnxfuse.errors import InputError


def thread_count(threads: int | None) -> int:
    if threads is not None and not (isinstance(threads, int) and 0 < threads < 2**31):
        raise InputError(f"threads is {threads!r}; give a positive integer, or None")
    return threads or 0


def integer(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} is {value!r}; give an integer") from None
    if not -(2**63) <= number < 2**63:
        raise InputError(f"{name} is {number}, which does not fit in 64 bits")
    return number


def optional_integer(name: str, value: Any) -> int | None:
    return None if value is None else integer(name, value)


def real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise InputError(f"{name} is {value!r}; give a number")
    return float(value)


def by_name(name: str, mapping: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
        raise InputError(f"{name} must be a dict from the names of {what}")
    return mapping


def axis_sizes(sizes: Any) -> dict[str, list[int]]:
    return {
        axis: [
            integer(f"a size of {axis!r}", size)
            for size in (given if isinstance(given, Iterable) else [given])
        ]
        for axis, given in by_name("sizes", sizes, "axes to their sizes").items()
    }


def token_ids(name: str, tokens: Any) -> list[int]:
    if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
        raise InputError(f"{name} is a {type(tokens).__name__}; give a sequence of token ids")
    return [integer(f"token {place} of {name}", token) for place, token in enumerate(tokens)]
