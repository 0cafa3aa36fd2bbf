"""Random texts, with the long tail of lengths that real ones have, as an encoder's inputs."""

from typing import NamedTuple

import numpy as np

from benchmarks.cpu_engines import Feeds

MASK = "attention_mask"
SHORTEST, LONGEST = 4, 512


class Spread(NamedTuple):
    """A log-normal distribution of lengths, in tokens."""

    median: float
    sigma: float

    def draw(self, count: int, seed: int = 0) -> np.ndarray:
        lengths = np.random.default_rng(seed).lognormal(np.log(self.median), self.sigma, count)
        return lengths.round().clip(SHORTEST, LONGEST).astype(np.int64)


SPREADS = {"sentences": Spread(22, 0.6), "passages": Spread(55, 0.85)}


def padded(names: list[str], lengths: np.ndarray) -> Feeds:
    """A row for each length. Inputs other than the words and the mask are zero."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    words = np.random.default_rng(sum(lengths)).integers(5, 1000, mask.shape)
    known = {"input_ids": words * mask, MASK: mask}
    return {name: known.get(name, np.zeros_like(mask)) for name in names}
