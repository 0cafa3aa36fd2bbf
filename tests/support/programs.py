"""Other programs, run to their end."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEMO = ROOT / "examples" / "demo"


def run(*arguments, code=0, **options):
    """Its standard output, or for a failure its standard error."""
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout if code < 2 else result.stderr


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def command(*arguments, **options):
    return python("-m", "onnxfuse", *arguments, **options)
