"""Prints the coefficients of the float32 polynomials in the math routines.

Each is a near-minimax fit: least squares at Chebyshev nodes, reweighted towards the worst errors.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Function = Callable[[Array], Array]

erf = np.vectorize(math.erf)
erfc = np.vectorize(math.erfc)


def fit(name: str, f: Function, weight: Function, low: float, high: float, degree: int) -> None:
    """`weight` turns an error in `f` into a relative error of the routine's result."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)
    basis = np.vander(x, degree + 1) * weight(x)[:, None]
    target = f(x) * weight(x)
    emphasis = np.ones_like(x)
    for _ in range(200):
        root = np.sqrt(emphasis)
        coefficients = np.linalg.lstsq(basis * root[:, None], target * root)[0]
        error = np.abs(basis @ coefficients - target)
        emphasis *= error / np.sum(emphasis * error)
    listed = ", ".join(f"{np.float32(c)!s}F" for c in coefficients)
    print(f"{name}, to {error.max() * 2**24:.2f} ulp: {listed}")


def main() -> None:
    root = np.sqrt
    fit("exp", lambda r: (np.expm1(r) - r) / r**2, lambda r: r**2 / np.expm1(r), -0.347, 0.347, 4)
    fit("weight", lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, -0.5, 0.5, 4)
    fit("log", lambda f: (np.log1p(f) - f) / f**2, lambda f: f**2 / np.log1p(f), -0.293, 0.415, 8)
    fit("log1p", lambda e: (np.log1p(e) - e) / e**2, lambda e: e**2 / np.log1p(e), 0, 1, 8)
    fit("sin", lambda s: (np.sin(root(s)) / root(s) - 1) / s, lambda s: s, 0, 2.5, 3)
    fit("erf", lambda x: np.log(erfc(x)) / x, lambda x: x * erfc(x) / erf(x), 0, 4, 7)
    fit("exp, for halves", lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, -0.5, 0.5, 3)
    fit("sin, for halves", lambda s: (np.sin(root(s)) / root(s) - 1) / s, lambda s: s, 0, 2.5, 1)
    fit(
        "log1p, for halves",
        lambda e: (np.log1p(e) - e) / e**2,
        lambda e: e**2 / np.log1p(e),
        0,
        1,
        4,
    )
    fit(
        "erf, for halves on a GPU",
        lambda x: np.log2(erfc(x)) / x,
        lambda x: math.log(2) * x * erfc(x) / np.minimum(erf(x), np.maximum(erfc(x), 1e-4)),
        0,
        4,
        5,
    )


if __name__ == "__main__":
    main()
