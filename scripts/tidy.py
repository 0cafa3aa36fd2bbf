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

ROOT = Path(__file__).resolve().parent.parent
OWN = tuple(f"{ROOT}/{name}/" for name in ("src", "python", "tests", "examples", "benchmarks"))

# These see only a unit's main file, so a batched source that they concern is checked alone too.
MAIN_FILE_CHECKS = "-*,misc-unused-alias-decls,misc-unused-using-decls"
USING_OR_ALIAS = re.compile(r"\busing [\w:]+;|\bnamespace \w+ =")


def sources_of(unit: str) -> list[str]:
    if "/Unity/" not in unit:
        return [unit]
    return re.findall(r'#include "(.+)"', Path(unit).read_text(encoding="utf-8"))


def main(build: str, tidy: str, pattern: str = "") -> int:
    folder = Path(build).resolve()
    commands = {}
    checks = {}
    for entry in json.loads((folder / "compile_commands.json").read_text(encoding="utf-8")):
        unit = entry["file"]
        # The compiler's own options are left out where clang would refuse them.
        command = entry["command"].replace("-mtls-dialect=gnu2", "")
        for source in sources_of(unit):
            if not source.startswith(OWN) or not re.search(pattern, source):
                continue
            commands[unit], checks[unit] = entry | {"command": command}, ""
            if source != unit and USING_OR_ALIAS.search(Path(source).read_text(encoding="utf-8")):
                commands[source] = entry | {
                    "file": source,
                    "command": command.replace(unit, source),
                }
                checks[source] = MAIN_FILE_CHECKS
    (folder / "tidy").mkdir(exist_ok=True)
    (folder / "tidy/compile_commands.json").write_text(
        json.dumps(list(commands.values())), encoding="utf-8"
    )

    def is_clean(file: str) -> bool:
        options = [f"--config-file={ROOT}/.clang-tidy", f"--checks={checks[file]}"]
        result = subprocess.run(
            [tidy, "--quiet", *options, "-p", folder / "tidy", file], capture_output=True, text=True
        )
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = sum(pool.map(is_clean, sorted(commands)))
    print(f"clang-tidy: {clean} of {len(commands)} units are clean")
    return int(clean < len(commands))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
