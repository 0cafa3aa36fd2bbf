#!/usr/bin/env bash
# Builds the wheel for one processor into dist: abi3 from Python 3.12, and manylinux_2_28.
#   scripts/build_wheel.sh [x86_64|aarch64]
# It needs Debian 12 on x86-64, and micromamba for a compiler with the older C library.
set -euo pipefail
cd "$(dirname "$0")/.."

processor=${1:-x86_64}
case $processor in
  x86_64) conda=linux-64 debian=amd64 tag=manylinux_2_28_x86_64 assembler=libxbyak-dev ;;
  aarch64) conda=linux-aarch64 debian=arm64 tag=auto ;;
  *) echo "there is no wheel for $processor; use x86_64 or aarch64" >&2 && exit 2 ;;
esac
work=$PWD/build/wheel-$processor
tools=$work/tools
root=$work/root
libraries=$root/usr/lib/$processor-linux-gnu

[[ -d $tools ]] || micromamba create --yes --quiet --prefix "$tools" --override-channels \
  --channel conda-forge "gxx_$conda=14" "sysroot_$conda=2.28" python=3.12 pip
"$tools/bin/pip" install --quiet --disable-pip-version-check --root-user-action ignore \
  auditwheel build patchelf

# These binaries of Debian's need nothing new. The other two are built from its sources.
scripts/unpack_packages.sh "$debian" alone "$root" libcli11-dev libhwy-dev libhwy1 libminizip-dev \
  libminizip1 ${assembler:-} libxxhash-dev nlohmann-json3-dev zlib1g zlib1g-dev
scripts/unpack_packages.sh "$debian" source "$work/sources" fmtlib protobuf

# That Linux has an older C++ library too, so each binary takes what it needs from the new one.
compiler=$tools/bin/$processor-conda-linux-gnu
runtime=$(dirname "$("$compiler-g++" -print-file-name=libstdc++.so.6)")
link="-static-libstdc++ -Wl,--exclude-libs,ALL"
link+=" -Wl,-rpath-link,$libraries:$root/lib/$processor-linux-gnu:$runtime"
cat > "$work/toolchain.cmake" <<END
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $processor)
set(CMAKE_C_COMPILER $compiler-gcc)
set(CMAKE_CXX_COMPILER $compiler-g++)
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)
set(CMAKE_CXX_STANDARD_LIBRARIES -lgcc)  # For float16. The unwinder must stay the system's.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_ARCHITECTURE $processor-linux-gnu)
list(APPEND CMAKE_PREFIX_PATH $root/usr)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_\${kind}_LINKER_FLAGS_INIT "$link")
endforeach()
END
export CMAKE_TOOLCHAIN_FILE=$work/toolchain.cmake CMAKE_GENERATOR=Ninja CMAKE_BUILD_TYPE=Release
export CMAKE_BUILD_PARALLEL_LEVEL=$(nproc)

cmake -S "$work/sources/fmtlib" -B "$work/fmt" --log-level=NOTICE -DFMT_TEST=OFF -DFMT_DOC=OFF \
  -DCMAKE_INSTALL_PREFIX="$root/usr" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_INSTALL_MESSAGE=NEVER
cmake --build "$work/fmt" --target install
cmake -S "$work/sources/protobuf" -B "$work/protobuf" --log-level=NOTICE -Dprotobuf_BUILD_TESTS=OFF
cmake --build "$work/protobuf" --target libprotobuf-lite

# From the source distribution, so that it is known to be complete. Fixed folders let ccache help.
# The NumPy there is the other processor's, so it cannot be imported to ask for its headers.
rm -rf "$work/dist" "$work/env" "$work/sdist"
_PYTHON_HOST_PLATFORM=linux-$processor "$tools/bin/python" -m build --outdir "$work/dist" \
  --env-dir "$work/env" --sdist-extract-dir "$work/sdist" \
  -Ccmake.define.Python_NumPy_INCLUDE_DIR="$work/env/lib/python3.12/site-packages/numpy/_core/include" \
  -Ccmake.define.Protobuf_INCLUDE_DIR="$work/sources/protobuf/src" \
  -Ccmake.define.Protobuf_LIBRARY="$work/protobuf/libprotobuf-lite.a" \
  -Ccmake.define.Protobuf_LITE_LIBRARY="$work/protobuf/libprotobuf-lite.a"

# auditwheel can be told no tag of another processor's, so for Arm it finds the oldest that holds.
mkdir -p dist
cp "$work"/dist/*.tar.gz dist
PATH=$tools/bin:$PATH LD_LIBRARY_PATH=$libraries auditwheel repair \
  --plat "$tag" --only-plat --wheel-dir dist "$work"/dist/*.whl
