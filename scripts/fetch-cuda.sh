#!/usr/bin/env bash
# Usage: fetch-cuda.sh VERSION FOLDER. Unpacks conda-forge's CUDA compiler, runtime and cuBLAS there.
# conda-forge is the one source that has both 12.9 and 13 with no driver attached and no need for root.
set -euo pipefail
version=$1 folder=$2
scripts=$(dirname "$0")
installer=$(dirname "$folder")/installer

echo "fullwarp: downloading CUDA $version (about 600 MB) into $folder" >&2
bash "$scripts/install-packages.sh" venv
bash "$scripts/make-venv.sh" "$installer" "$scripts/requirements-fetch-cuda.txt"
"$installer/bin/python" "$scripts/install_conda_packages.py" "$folder" "cuda-version=$version" cuda-nvcc-impl libcublas ||
  { rm -rf "$folder"; exit 1; }
