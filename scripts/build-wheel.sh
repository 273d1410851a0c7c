#!/usr/bin/env bash
# Usage: build-wheel.sh FOLDER. After `make`: puts one manylinux wheel there, for Python 3.11 and later.
set -euo pipefail
destination=$(realpath -m "$1")
cd "$(dirname "$0")/.."
tools=.toolchain/wheel
bash scripts/install-packages.sh package
bash scripts/make-venv.sh $tools scripts/requirements-wheel.txt
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# With the settings of build/, in a folder of the same depth, ccache has every object but the bindings.
rm -rf build-wheel
names='FULLWARP_(CUDA|WERROR|ALLOW_MISSING|PROTOZERO|STB|CHART_JS)|CMAKE_(CXX|CUDA)_(FLAGS|COMPILER(_LAUNCHER)?|HOST_COMPILER)'
names+='|CMAKE_(EXE|MODULE|SHARED)_LINKER_FLAGS'
mapfile -t settings < <(sed -nE "s/^($names):[A-Z]+=/--config-settings=cmake.define.\1=/p" build/CMakeCache.txt)
CMAKE_BUILD_TYPE=$(sed -n 's/^CMAKE_BUILD_TYPE:STRING=//p' build/CMakeCache.txt) SKBUILD_WHEEL_PY_API=cp311 \
  $tools/bin/python -m pip wheel --quiet --disable-pip-version-check --no-build-isolation --no-deps \
  --wheel-dir "$scratch" --config-settings=build-dir=build-wheel "${settings[@]}" .
# This only sets the tag. Without a patcher, it fails if the wheel needs a library that manylinux lacks.
$tools/bin/python -m auditwheel repair --patcher none --wheel-dir "$destination" "$scratch"/*.whl
