"""The `onnxfuse` command, which is a C++ program that ships inside this package."""

import os
import sys
from pathlib import Path

from onnxfuse import _native, _text


def main() -> None:
    if sys.argv[1:2] == ["generate"]:
        sys.exit(_text.main(sys.argv[2:]))
    command = Path(_native.__file__).parent / "bin" / "onnxfuse"
    os.execv(command, ["onnxfuse", *sys.argv[1:]])


if __name__ == "__main__":
    main()
