"""Other programs, run to their end."""

import functools
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OPTIMUM = ROOT / ".venv/hosts/optimum"
DEMO = ROOT / "examples" / "demo"


def run(*arguments, code=0, **options):
    """Its standard output, or for a failure its standard error."""
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout if code < 2 else result.stderr


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def in_own_process(test):
    """Runs a test in a fresh interpreter, where it may crash, hang or change its own limits."""

    @functools.wraps(test)
    def launch(**arguments):
        call = f"{test.__name__}.__wrapped__(**{arguments!r})"
        script = f"from {test.__module__} import {test.__name__}; {call}"
        python(
            "-c", script, timeout=300, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        )

    return launch


def command(*arguments, **options):
    return python("-m", "onnxfuse", *arguments, **options)


def use_optimum():
    sys.path.insert(0, str(OPTIMUM))


def with_driver(folder, version, environment=os.environ):
    """The environment, with a stand-in for NVIDIA's driver that only tells its version."""
    source = f'extern "C" int cuDriverGetVersion(int* to) {{ *to = {version}; return 0; }}'
    run("g++", "-shared", "-x", "c++", "-", "-o", folder / "libcuda.so.1", input=source)
    path = os.pathsep.join([str(folder), environment.get("LD_LIBRARY_PATH", "")])
    return environment | {"LD_LIBRARY_PATH": path}
