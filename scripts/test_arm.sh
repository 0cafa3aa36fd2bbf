#!/usr/bin/env bash
# Builds for Arm with Debian's cross compiler, and tests that under qemu, with Debian's Python for
# Arm. Any arguments go to pytest, in place of the tests of each instruction set's kernels.
set -euo pipefail
cd "$(dirname "$0")/.."

build=$PWD/build/arm
root=$build/root
scripts/install_packages.sh g++-aarch64-linux-gnu qemu-user
scripts/unpack_packages.sh arm64 with-dependencies "$root" python3 libpython3-dev libcli11-dev \
  libfmt-dev libgtest-dev libhwy-dev libminizip-dev libprotobuf-dev libxxhash-dev nlohmann-json3-dev

# qemu looks under the root for any file that a program opens, but not where its links lead.
for link in $(find "$root/lib" "$root/usr/lib/aarch64-linux-gnu" -lname '/*' ! -lname "$root/*"); do
  ln -sfn "$root$(readlink "$link")" "$link"
done

# Python then takes this for its own executable, so it can start others of its kind.
cat > "$build/interpreter" <<END
#!/bin/sh
export PYTHONHOME=$root/usr PYTHONPATH=$build/package:$build/site:\$PYTHONPATH
exec qemu-aarch64 -L $root -cpu max,sve=off,pauth=off -0 $build/interpreter $root/usr/bin/python3 "\$@"
END
chmod +x "$build/interpreter"

version=$("$build/interpreter" -c 'import sysconfig; print(sysconfig.get_python_version())')
[[ -d $build/site ]] || .venv/bin/pip install --quiet --disable-pip-version-check \
  --target "$build/site" --python-version "$version" --only-binary :all: \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
  $(grep -E '^(ml_dtypes|nanobind|numpy|onnx|pytest)' scripts/requirements.txt)

# Compiling takes longer than the tests do, so this build is only lightly optimised.
cmake -B "$build" -G Ninja --log-level=NOTICE -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_CXX_FLAGS="-O1 -DNDEBUG -Wno-psabi -idirafter $root/usr/include" \
  -DCMAKE_PREFIX_PATH="$root/usr" \
  -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$root/usr/lib/aarch64-linux-gnu:$root/lib/aarch64-linux-gnu" \
  -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-L;$root" -DPython_EXECUTABLE="$build/interpreter" \
  -DONNXFUSE_PYTHON=ON -DONNXFUSE_TESTS=ON -DONNXFUSE_CUDA=OFF -DONNXFUSE_ORT=OFF
cmake --build "$build" --parallel "$(nproc)" --target _native unit_tests

ctest --test-dir "$build" --output-on-failure --parallel "$(nproc)" --exclude-regex 'Installed|Library\.'
(($# > 0)) || set -- tests/test_byte_products.py \
  tests/test_implementations.py::test_each_row_that_accepts_a_case_computes_it
"$build/interpreter" -m pytest -q -n auto -k 'not cuda' "$@"
