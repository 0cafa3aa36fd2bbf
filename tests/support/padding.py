"""Masks of each kind, and what the steps of an explanation say about padding."""

import numpy as np

from support.models import noise

ROWS, LENGTH = 4, 150
COUNTS = np.array([150, 3, 70, 25])[:, None]
POSITIONS = np.arange(LENGTH)
MASKS = {
    "right": POSITIONS < COUNTS,
    "left": POSITIONS >= LENGTH - COUNTS,
    "holes": (noise((ROWS, LENGTH), bool) & (POSITIONS < 2 * COUNTS)) | (POSITIONS == 0),
    "empty row": COUNTS * np.array([[1], [0], [1], [1]]) > POSITIONS,
}


def packed_attentions(steps):
    return sum(step.kind == "attention" and "packed" in step.schedule for step in steps)


def obstacles(steps):
    return [note for step in steps for note in step.notes if note.startswith("padding")]


def assert_only_real_tokens_are_multiplied(packed, plain, feeds, mask):
    """Of two sessions. A GPU rounds a count of this size up, and epilogues may add some work."""
    step = 1 if packed.device == "cpu" else 128
    share = -(-mask.sum() // step) * step / mask.size
    done, whole = (
        sum(each.operations for each in session.explain(feeds).steps if each.kind == "matmul")
        for session in (packed, plain)
    )
    assert 0 < done <= 1.1 * share * whole
