#!/usr/bin/env bash
# Installs the real programs that some tests run against, from conda-forge, into .toolchain/peers.
# Without them those tests are skipped.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(realpath -m .toolchain/peers)
specs=('llama.cpp * cpu*')

if [[ $(cat "$folder/specs" 2>/dev/null) == "${specs[*]}" ]]; then exit 0; fi
bash scripts/install-conda.sh "$folder" "${specs[@]}"
echo "${specs[*]}" >"$folder/specs"
