#!/usr/bin/env bash
# Installs the real programs that some tests run against into .toolchain: from conda-forge into `peers`, and
# Python's model servers into `servers`. Slurm, Chromium and two shells come from Debian.
# Without them those tests are skipped.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(realpath -m .toolchain/peers)
specs=('llama.cpp * cpu*' nginx)

if [[ $(cat "$folder/specs" 2>/dev/null) != "${specs[*]}" ]]; then
  bash scripts/install-conda.sh "$folder" "${specs[@]}"
  echo "${specs[*]}" >"$folder/specs"
fi

bash scripts/install-packages.sh peers

bash scripts/make-venv.sh .toolchain/servers scripts/requirements-servers.txt
# Only their protocol buffers are used, so TensorFlow's many dependencies are not needed.
.toolchain/servers/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
  tensorflow-cpu==2.21.0 tensorflow-serving-api==2.21.0
