"""The onnx package's backend suite, through `onnxfuse.backend`."""

import re

import pytest

import onnxfuse
from onnxfuse.backend import BackendRep
from support import standard
from support.known_failures import KNOWN_FAILURES


def _parameter(case):
    reasons = [why for pattern, why in KNOWN_FAILURES.items() if re.fullmatch(pattern, case.name)]
    return pytest.param(case, reasons[0] if reasons else None, id=case.name)


def _check(device, case):
    model = case.model()
    prepared = BackendRep(device.session(model))
    for inputs, expected in case.data_sets():
        # On a GPU, the second run is a replay.
        for _ in range(1 if prepared.session.device == "cpu" else 2):
            standard.assert_similar(prepared.run(inputs), expected, *case.tolerances())


@pytest.mark.parametrize(("case", "known_failure"), [_parameter(c) for c in standard.cases()])
def test_case(device, case, known_failure):
    if known_failure is None:
        _check(device, case)
        return
    # A listed case that starts to pass fails here, so that the list stays true.
    with pytest.raises((onnxfuse.UnsupportedError, AssertionError)):
        _check(device, case)
    pytest.xfail(known_failure)


def test_every_known_failure_names_a_case():
    names = [case.name for case in standard.cases()]
    for pattern in KNOWN_FAILURES:
        assert any(re.fullmatch(pattern, name) for name in names), pattern
