"""Runs clang-tidy on every source that a build compiles, in parallel.

python scripts/tidy.py BUILD_FOLDER CLANG_TIDY [PATTERN]
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main(build: str, tidy: str, pattern: str = "") -> int:
    folder = Path(build).resolve()
    root = Path(__file__).resolve().parent.parent
    commands = json.loads((folder / "compile_commands.json").read_text(encoding="utf-8"))
    # The compiler's own options are left out where clang would refuse them.
    for command in commands:
        command["command"] = command["command"].replace("-mtls-dialect=gnu2", "")
    (folder / "tidy").mkdir(exist_ok=True)
    (folder / "tidy/compile_commands.json").write_text(json.dumps(commands), encoding="utf-8")

    own = tuple(f"{root}/{name}/" for name in ("src", "python", "tests", "examples", "benchmarks"))
    units = {c["file"] for c in commands if c["file"].startswith(own) or "/Unity/" in c["file"]}
    files = sorted(unit for unit in units if re.search(pattern, unit))

    def is_clean(file: str) -> bool:
        result = subprocess.run(
            [tidy, "--quiet", "--config-file", root / ".clang-tidy", "-p", folder / "tidy", file],
            capture_output=True,
            text=True,
        )
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = sum(pool.map(is_clean, files))
    print(f"clang-tidy: {clean} of {len(files)} units are clean")
    return int(clean < len(files))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
