#!/usr/bin/env bash
# Builds the wheel, installs it in a bare environment, and uses it away from the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The same compiler name, depth and flags as `make test`, so that ccache has every object.
CXX=${CXX:-c++} .toolchain/venv/bin/python -m pip wheel --quiet --disable-pip-version-check --no-build-isolation --no-deps \
  --wheel-dir "$scratch" --config-settings build-dir=build-wheel --config-settings cmake.define.FULLWARP_WERROR=ON .
.toolchain/venv/bin/python -m venv "$scratch/env"
cd "$scratch"
env/bin/pip install --quiet --disable-pip-version-check --no-index ./*.whl
env/bin/python -c 'import fullwarp; print(fullwarp.time(int, max_time="10ms"))'
test -e env/lib/python3*/site-packages/fullwarp/_core.pyi
env/bin/fullwarp survey --out results
test -s results/report.html
