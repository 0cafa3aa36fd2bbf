"""What the compiler makes of some small models is what tests/plans records."""

import os
import sys
from pathlib import Path

import pytest

import plans
from plans.models import MODELS
from support.programs import python


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    python("-m", "plans", folder, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_the_plan_is_the_recorded_one(fresh, name):
    folders = [fresh, Path(plans.__file__).parent]
    made, recorded = ((folder / f"{name}.txt").read_text(encoding="utf-8") for folder in folders)
    assert made == recorded, "if the change is meant, run `make plans`"
