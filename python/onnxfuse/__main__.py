"""The `onnxfuse` command, which is a C++ program that ships inside this package."""

import os
import sys
from pathlib import Path

from onnxfuse import _native


def main() -> None:
    command = Path(_native.__file__).parent / "bin" / "onnxfuse"
    os.execv(command, ["onnxfuse", *sys.argv[1:]])


if __name__ == "__main__":
    main()
