#!/usr/bin/env bash
# Every static check. `make test` must have run first: clang-tidy reads its compile commands.
set -euo pipefail
cd "$(dirname "$0")/.."
python=.toolchain/venv/bin/python
tracked() { git ls-files -z --cached --others --exclude-standard "$@"; }

tracked '*.cpp' '*.hpp' '*.cu' '*.cuh' | xargs -0 clang-format-19 --dry-run --Werror
tracked '*.sh' .ci/run | xargs -0 shellcheck
"$python" -m ruff check
"$python" -m ruff format --check
"$python" -m mypy

builds=(build)
# It has the few files that only a build without CUDA compiles.
if [[ -e build-asan/compile_commands.json ]]; then builds+=(build-asan); fi
"$python" scripts/tidy.py "${builds[@]}"
